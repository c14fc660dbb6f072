"""Gives gnnreduce's operators to code that imports torch_sparse."""

try:
    from gnnreduce.compat._stand_ins.torch_sparse import package
except ModuleNotFoundError as error:
    raise ImportError(f"this torch_sparse is a stand-in that needs gnnreduce: {error}") from error

package.install()
