"""The commands that put a model to use: `fit` and `predict`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tab_bench.cli.parser import NAMES, Parser, Reply, given, number, store_of
from tab_bench.cli.tasks import add_layout_options
from tab_bench.errors import count, some
from tab_bench.formatting.tables import printable

if TYPE_CHECKING:
    from tab_bench.using.thresholds import DecisionRule


def add_commands(parser: Parser) -> None:
    command = parser.command(
        "fit",
        fit,
        "Fit an algorithm on all rows of a task, and save it as a scikit-learn estimator.\n"
        "Its stored results give the number of trees or epochs, the best step of a search, and an ensemble's weights.",
        "tab-bench fit lgbm --task churn --out model.pkl\n"
        "tab-bench fit mine=my_models:Net --task churn --cost-fn 5 --out model.pkl",
    )
    add = command.add_argument
    add("alg", metavar="ALG", help="a name from the store or the spec, a built-in model, or NAME=module:Class")
    add("--task", required=True, metavar="NAME", help="the task to fit it on")
    add("--out", required=True, type=Path, metavar="MODEL", help="the file to write, such as model.pkl")
    add("--spec", type=Path, metavar="FILE", help="a YAML file that describes the algorithm or its members")
    add("--with", dest="members", **NAMES, metavar="NAME=MODEL", help="members that are your own code")
    add("--threads", type=number, metavar="N", help="(default: all cores)")
    add_decision_flags(command)

    command = parser.command(
        "predict",
        predict,
        "Predict each row of a file with a saved model.\n"
        "Its cells are read as those of the imported table were. A model file is code: name only one that you trust.",
        "tab-bench predict model.pkl new.csv --out predictions.csv",
        uses_store=False,
    )
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="a file that fit or pick has saved")
    add("path", type=Path, metavar="PATH", help="the rows, in any form that `import file` takes")
    add("--out", required=True, type=Path, metavar="CSV", help="gets `prediction`, and `p_<label>` for each class")
    add_layout_options(command.add_argument_group("where the file differs from the imported one"))


def add_decision_flags(command: Parser) -> None:
    add = command.add_argument_group(
        "the threshold between two classes (default: the more probable class)"
    ).add_argument
    add("--cost-fp", type=number, metavar="COST", help="of a false positive (default with --cost-fn: 1)")
    add("--cost-fn", type=number, metavar="COST", help="of a false negative (default with --cost-fp: 1)")
    add("--precision", type=number, metavar="SHARE", help="the least share of right positive predictions, such as 0.9")


def decision_rule(args: Namespace) -> "DecisionRule":
    from tab_bench.using.thresholds import DecisionRule

    return DecisionRule(**given(args, DecisionRule))


def fit(args: Namespace) -> Reply:
    from tab_bench.api.using import run_fit
    from tab_bench.spec import Spec

    rule, spec = decision_rule(args), Spec.read(args.spec) if args.spec else Spec()
    model = run_fit(
        store_of(args),
        spec,
        args.alg,
        args.task,
        members=args.members or (),
        out=args.out,
        threads=args.threads,
        rule=rule,
    )
    alg, task, shares = model.recipe.alg, model.recipe.task, model.members_
    lines = [f"Fitted {alg} on all {count(model.n_rows_, 'row')} of {task}, and saved it to {args.out}."]
    if len(shares) > 1:
        parts = [f"{name} ({shares[name]:.0%})" for name in sorted(shares, key=lambda name: -shares[name])]
        lines.append(f"It is the mean of {some(parts, 10)}.")
    elif alg not in shares:
        lines.append(f"Validation rows chose {next(iter(shares))}.")
    decision = getattr(model, "decision_", None)
    lines += str(decision or "").splitlines()
    value = {"alg": alg, "task": task, "n_rows": model.n_rows_, "members": shares, "model": str(args.out)}
    return Reply(value | {"decision": decision and decision.to_dict()}, "\n".join(map(printable, lines)))


def predict(args: Namespace) -> Reply:
    from tab_bench.api import using

    layout = {name: getattr(args, name) for name in ("encoding", "header", "separator", "sheet")}
    predictions = using.predict(args.model, args.path, args.out, **layout)
    value = {"n_rows": len(predictions), "columns": list(predictions.columns), "out": str(args.out)}
    return Reply(value, f"Wrote {count(len(predictions), 'prediction')} to {args.out}.")
