"""The ways in which a model meets the rest of torch.

Each takes a model, inputs to prepare it with, and other inputs of other sizes, and gives what the
model then makes of the latter.
"""

import io

import pytest
import torch
from layers.cases import outcome
from torch.autograd import functional
from torch.utils.checkpoint import checkpoint

import gnnreduce


def learnable(inputs):
    return tuple(t.clone().requires_grad_(t.is_floating_point()) for t in inputs)


def eager(model, _, inputs):
    return outcome(model, learnable(inputs))


def autocast(model, _, inputs, halved=False):
    def run(x, *rest):
        with torch.autocast("cpu"):
            return model(x.bfloat16() if halved else x, *rest)

    return outcome(model, learnable(inputs), None, run)


def autocast_of_16_bits(model, _, inputs):
    return autocast(model, _, inputs, halved=True)


def in_place(model, _, inputs):
    def run(x, *rest):
        x = x.clone()
        out = model(x, *(x if other.shape == x.shape else other for other in rest))
        x += out if out.shape == x.shape else 1
        return x, out.relu_()

    return outcome(model, learnable(inputs), None, run)


def compiled(model, _, inputs, backend="aot_eager"):
    torch.compiler.reset()
    return outcome(model, learnable(inputs), None, torch.compile(model, backend=backend))


def compiled_whole(model, _, inputs):
    torch.compiler.reset()
    fast = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    return outcome(model, learnable(inputs), None, fast)


def inductor(model, _, inputs):
    return compiled(model, _, inputs, "inductor")


def free_sizes(inputs):
    axes = (int(t.dim() == 2 and not t.is_floating_point()) for t in inputs)
    return tuple({axis: torch.export.Dim.AUTO} for axis in axes)


def shapes_of(model, example):
    shapes = torch.export.ShapesCollection()
    for tensor, shape in zip(example, free_sizes(example), strict=True):
        shapes[tensor] = shape
    return shapes.dynamic_shapes(model, example)


def program_of(model, example):
    return torch.export.export(model, example, dynamic_shapes=shapes_of(model, example))


def distinct(inputs):
    """A tensor that is given twice would be recorded as one input."""
    return tuple(t.clone() for t in inputs)


def exported(model, example, inputs):
    return program_of(model, distinct(example)).module()(*inputs)


def lowered(model, example, inputs):
    program = gnnreduce.lower(program_of(model, distinct(example)))
    assert "ops.gnnreduce" not in program.graph_module.code
    return program.module()(*inputs)


def reloaded(module):
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    saved.seek(0)
    return torch.jit.load(saved)


def scripted(model, _, inputs):
    classes = [module.__class__ for module in model.modules()]
    result = reloaded(torch.jit.script(model))(*inputs)
    assert [module.__class__ for module in model.modules()] == classes
    return result


def traced(model, example, inputs):
    module = torch.jit.trace(model, distinct(example))
    assert "gnnreduce::" not in str(module.inlined_graph)
    return reloaded(module)(*inputs)


def in_onnxruntime(serialised, names, inputs):
    import onnx
    import onnxruntime

    assert {node.domain for node in onnx.load_from_string(serialised).graph.node} <= {""}
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(serialised, options)
    used = {each.name for each in session.get_inputs()}
    feed = {name: t.numpy() for name, t in zip(names, inputs, strict=True) if name in used}
    return torch.from_numpy(session.run(None, feed)[0])


def onnx_by_tracing(model, example, inputs):
    pytest.importorskip("onnxruntime")
    names, saved = [f"input{at}" for at in range(len(inputs))], io.BytesIO()
    axes = {name: list(shape) for name, shape in zip(names, free_sizes(example), strict=True)}
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": 18}
    torch.onnx.export(model, distinct(example), saved, dynamo=False, **options)
    return in_onnxruntime(saved.getvalue(), names, inputs)


def onnx_by_export(model, example, inputs):
    pytest.importorskip("onnxruntime")
    names, example = [f"input{at}" for at in range(len(inputs))], distinct(example)
    shapes = shapes_of(model, example)
    program = torch.onnx.export(
        model, example, dynamo=True, input_names=names, dynamic_shapes=shapes, verbose=False
    )
    return in_onnxruntime(program.model_proto.SerializeToString(), names, inputs)


def of_x(model, inputs):
    return lambda x: model(x, *inputs[1:])


def func_grad(model, _, inputs):
    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, (x, *inputs[1:])).sin().sum()

    return torch.func.grad(loss, (0, 1))(dict(model.named_parameters()), inputs[0])


def func_jvp(model, _, inputs):
    return torch.func.jvp(of_x(model, inputs), inputs[:1], (inputs[0].cos(),))


def func_vmap(model, _, inputs):
    return torch.vmap(of_x(model, inputs))(torch.stack([inputs[0], inputs[0].cos()]))


def along_a_plane(model, inputs):
    return lambda t: model(inputs[0] * t[0] + t[1], *inputs[1:]).sin().sum()


def func_hessian(model, _, inputs):
    return torch.func.hessian(along_a_plane(model, inputs))(torch.ones(2))


BY_REVERSE_MODE = {
    func_jvp: lambda model, given: functional.jvp(of_x(model, given), given[0], given[0].cos()),
    func_hessian: lambda model, given: functional.hessian(
        along_a_plane(model, given), torch.ones(2)
    ),
}


def functionalized(model, _, inputs):
    return torch.func.functionalize(model)(*inputs)


def vectorised_jacobian(model, _, inputs):
    floats = [at for at, t in enumerate(inputs) if t.is_floating_point()]

    def run(*values):
        given = dict(zip(floats, values, strict=True))
        return model(*(given.get(at, t) for at, t in enumerate(inputs))).sin().sum(0)

    return functional.jacobian(run, tuple(inputs[at] for at in floats), vectorize=True)


def checkpointed(model, _, inputs):
    return outcome(
        model, learnable(inputs), None, lambda *a: checkpoint(model, *a, use_reentrant=False)
    )


def checkpointed_reentrantly(model, _, inputs):
    x, *rest = learnable(inputs)
    model.zero_grad()
    checkpoint(model, x, *rest, use_reentrant=True).sin().sum().backward()
    return x.grad


def on_a_graph(model, _, inputs):
    """PyG's own model takes no Graph, and so gets the tensor."""
    if any(
        cls.__module__.startswith("gnnreduce") for m in model.modules() for cls in type(m).mro()
    ):
        nodes = len(inputs[0])
        is_edges = [t.dim() == 2 and not t.is_floating_point() for t in inputs]
        graphs = {at: gnnreduce.Graph(t, nodes) for at, t in enumerate(inputs) if is_edges[at]}
    else:
        graphs = {}
    return outcome(model, [graphs.get(at, t) for at, t in enumerate(learnable(inputs))])


# These make a program that must also be right at other sizes, which PyG's is not always.
DEPLOYING = [exported, lowered, scripted, traced, onnx_by_tracing, onnx_by_export]
CHEAP = [
    *(eager, autocast, autocast_of_16_bits, in_place, on_a_graph, checkpointed),
    *(checkpointed_reentrantly, func_grad, func_jvp, func_vmap, func_hessian),
    *(functionalized, vectorised_jacobian),
]
TOOLS = [*CHEAP, *DEPLOYING, compiled, compiled_whole, inductor]
