"""`verify --fix`. What is damaged moves to `set_aside/`, and nothing that might be wanted is deleted."""

from collections.abc import Iterable
from contextlib import suppress

from tab_bench.auditing.verify import Verdict, verify
from tab_bench.data.paths import Paths
from tab_bench.errors import count
from tab_bench.store.admin.leftovers import clear, find_leftovers
from tab_bench.store.index import ResultIndex
from tab_bench.store.set_aside import SetAside
from tab_bench.store.state.runners import live_runners, require_idle
from tab_bench.store.summaries import Summariser


def repair(paths: Paths, tasks: Iterable[str] | None, algs: Iterable[str] | None) -> Verdict:
    """Return the verdict on the repaired store. Damaged tasks and algorithm folders remain problems."""
    aside, fixed = SetAside(paths), []
    # Leftovers go first: one may hold a folder that is missing from its place.
    for leftover in [] if live_runners(paths) else list(find_leftovers(paths)):
        clear(paths, leftover, aside)
        fixed.append({"path": str(leftover.path), "action": f"cleared a leftover {leftover.kind}"})
    verdict = verify(paths, tasks, algs)
    repairs = verdict.repairs
    untrue = {*repairs.summaries, *(key.series[:3] for key in repairs.results)}
    folds = sorted(untrue | repairs.outdated)
    require_idle(paths, *{alg for alg, _, _ in folds})
    for alg, task, n_cv in untrue:  # before the results: a summary that outlived them would stand in for them
        aside.move(paths.summary_alg_task(task, alg, n_cv))
    for key, problem in repairs.results.items():
        aside.move(key.folder(paths))
        fixed.append({"path": problem.path, "action": f"set the result aside ({problem.problem.rstrip('.')})"})
    for folder, problem in repairs.times.items():
        aside.move(folder)
        fixed.append({"path": problem.path, "action": f"set the times aside ({problem.problem})"})
    index = ResultIndex(paths, use_cache=False)
    for alg, task, n_cv in folds:
        Summariser(index, alg).refresh(task, n_cv)
        folder = paths.summary_alg_task(task, alg, n_cv)
        fixed.append(
            {"path": str(folder), "action": "rebuilt the summary" if folder.exists() else "set the summary aside"}
        )
        with suppress(FileNotFoundError):
            paths.alg_cache(alg).unlink()
    solved = {*repairs.results.values(), *repairs.summaries.values(), *repairs.times.values()}
    verdict.problems = [problem for problem in verdict.problems if problem not in solved]
    verdict.fixed, repairs.outdated = fixed, set()
    verdict.remarks += [f"what was set aside is in {aside.folder}"] if aside.folder.exists() else []
    verdict.remarks += [f"the next `run` repeats {count(len(repairs.results), 'job')}"] if repairs.results else []
    return verdict
