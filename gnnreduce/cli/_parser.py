"""The sub-commands and flags of the `gnnreduce` command."""

import argparse
from typing import Any, NoReturn


def _counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected counts such as 15,10, got {text!r}") from None


class _Once(argparse.Action):
    """Else the last would win in silence, and the first column would become a feature."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(args, self.dest)) is not None:
            parser.error(
                f"{flag} is given twice ({earlier!r} and {value!r}), but there is one label for "
                "each node; train once for each, with --ignore for the other"
            )
        setattr(args, self.dest, value)


# Each flag is the keyword argument of the same name in `datasets.load` or `training.train`.
DATA_FLAGS: dict[str, dict[str, Any]] = {
    "root": {"metavar": "DIR", "help": "folder with the files of a named dataset"},
    "nodes": {
        "metavar": "FILE",
        "action": "append",
        "help": "table of nodes: id, features, label; or one for each kind of node",
    },
    "label": {
        "metavar": "COLUMN",
        "action": _Once,
        "help": "column of classes or numbers to learn",
    },
    "id": {"metavar": "COLUMN", "help": "node column that the edges refer to"},
    "split": {
        "metavar": "COLUMN|N",
        "help": "node column that says train, val or test; or a published split, from 0",
    },
    "ignore": {"metavar": "COLUMN", "action": "append", "help": "node or edge column to leave out"},
    "missing": {"metavar": "WORD", "action": "append", "help": "means no value (NA, null, ...)"},
    "source": {"metavar": "COLUMN", "help": "edge column that holds the sources"},
    "target": {"metavar": "COLUMN", "help": "edge column that holds the targets"},
    "weight": {"metavar": "COLUMN", "help": "edge column that holds the weights"},
    "sep": {"metavar": "CHAR", "help": "separator: a character, tab or space"},
    "decimal": {"metavar": "CHAR", "help": "decimal mark: . or ,"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "the edge list has a header"},
    "charset": {"metavar": "NAME", "help": "of text files: utf-8 (default), windows-1252, ..."},
    "bipartite": {"action": argparse.BooleanOptionalAction, "help": "two kinds of node"},
    "graph": {"metavar": "COLUMN", "help": "column that says which graph a row belongs to"},
    "task": {"choices": ("classify", "regress"), "help": "what the label is: classes or numbers"},
    "directed": {"action": "store_true", "default": None, "help": "edges point one way"},
}
TRAINING_FLAGS: dict[str, dict[str, Any]] = {
    "model": {
        "metavar": "NAME",
        "type": str.lower,
        "help": "residual, gcn, sage, gat, gatv2, gin, appnp, sgc, gcn2, pna, mlp or "
        "label_propagation; by default it is chosen",
    },
    "effort": {
        "choices": ("quick", "normal", "thorough"),
        "help": "how widely to search for a model; normal by default",
    },
    "runs": {"metavar": "N", "type": int, "help": "train N times and report mean and deviation"},
    "folds": {"metavar": "N", "type": int, "help": "cross-validate on N folds"},
    "seed": {"metavar": "N", "type": int, "default": 0, "help": "seeds the split and the weights"},
    "device": {"metavar": "D", "default": "cpu", "help": "cpu (default), cuda, cuda:1, mps"},
    "epochs": {"metavar": "N", "type": int, "help": "most epochs in a run"},
    "patience": {"metavar": "N", "type": int, "help": "stop after N epochs without a gain"},
    "hidden": {"metavar": "N", "type": int, "help": "width of the hidden layers"},
    "layers": {"metavar": "N", "type": int, "help": "layers, or propagation steps"},
    "conv": {"metavar": "NAME", "type": str.lower, "help": "the residual model's convolution"},
    "norm": {"metavar": "NAME", "type": str.lower, "help": "the residual model's normalization"},
    "dropout": {"metavar": "P", "type": float, "help": "dropout probability"},
    "lr": {"metavar": "X", "type": float, "help": "Adam's learning rate"},
    "weight_decay": {"metavar": "X", "type": float, "help": "Adam's weight decay"},
    "batch_size": {"metavar": "N", "type": int, "help": "graphs, or sampled nodes, per step"},
    "fanout": {"metavar": "15,10", "type": _counts, "help": "neighbours to sample in each hop"},
    "weighted": {"action": "store_true", "help": "use the edge weights"},
    "structure": {"action": argparse.BooleanOptionalAction, "help": "features from the edges"},
    "resume": {"metavar": "FILE", "help": "keep the state here; go on from it if it exists"},
}
_OUTPUT_FLAGS: dict[str, dict[str, Any]] = {
    "predictions": {"metavar": "FILE", "help": "write predictions (.csv, .tsv, .xlsx, .parquet)"},
    "embeddings": {"metavar": "FILE", "help": "write the last hidden layer, in the same formats"},
    "save": {"metavar": "FILE", "help": "write the best model, for `gnnreduce predict`"},
    "plot": {"metavar": "FILE", "help": "draw curves, test errors and embedding"},
    "json": {"action": "store_true", "help": "print one JSON object"},
}
_RUN_FLAGS: dict[str, dict[str, Any]] = {
    "accelerate": {"action": "store_true", "help": "speed up its models and PyG's DataLoader"},
    "report": {"action": "store_true", "help": "with --accelerate, say at exit what was fused"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def _add_flags(group: Any, flags: dict[str, dict[str, Any]], *only: str) -> None:
    for name in only or flags:
        group.add_argument("--" + name.replace("_", "-"), **flags[name])


def build_parser() -> argparse.ArgumentParser:
    # No abbreviations: a new flag would break the scripts that use them.
    parser = _Parser(prog="gnnreduce", description="Learning on graphs.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def add_data(sub: argparse.ArgumentParser, **default: Any) -> None:
        sub.add_argument("dataset", metavar="DATASET", help="a name, file or folder", **default)
        group = sub.add_argument_group("reading the data")
        _add_flags(group, DATA_FLAGS, *(name for name in DATA_FLAGS if name != "directed"))
        group = group.add_mutually_exclusive_group()
        _add_flags(group, DATA_FLAGS, "directed")
        undirected = {"dest": "directed", "action": "store_false", "default": None}
        group.add_argument("--undirected", help="edges point both ways", **undirected)  # type: ignore[arg-type]

    train = command("train", "learn classes or numbers of nodes or graphs, and score that")
    add_data(train, nargs="?", default="karate")
    _add_flags(train.add_argument_group("training"), TRAINING_FLAGS)
    _add_flags(train.add_argument_group("output"), _OUTPUT_FLAGS)

    predict = command("predict", "predict with a saved model; CSV goes to stdout by default")
    predict.add_argument("checkpoint", metavar="CHECKPOINT", help="a file from train --save")
    add_data(predict)
    _add_flags(predict, TRAINING_FLAGS, "device")
    _add_flags(predict, _OUTPUT_FLAGS, "predictions", "embeddings")

    info = command("info", "show how a dataset is read")
    add_data(info, nargs="?", default="karate")
    _add_flags(info, _OUTPUT_FLAGS, "json")

    store = command("store", "write a graph to a folder from which it is mapped, not read")
    add_data(store)
    store.add_argument("folder", metavar="FOLDER", help="a new or an empty folder")
    store.add_argument("--parts", metavar="N", type=int, default=1, help="cut it for N processes")
    store.add_argument("--seed", metavar="N", type=int, default=0, help="seeds the split")

    run = command("run", "run a script unchanged, with stand-ins for PyG's add-ons")
    _add_flags(run, _RUN_FLAGS)
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("args", metavar="ARGS", nargs=argparse.REMAINDER).required = False

    command("doctor", "show versions, instruction set, threads and GPU, and check each backend")
    return parser
