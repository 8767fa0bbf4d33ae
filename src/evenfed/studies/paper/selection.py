"""Which experiments run on which data sets, given the user's names and the data at hand."""

from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path

from evenfed.data.sets import PUBLISHED
from evenfed.errors import InputError, did_you_mean
from evenfed.options.reproduce import ReproduceOptions
from evenfed.progress import Progress
from evenfed.studies.paper.experiments import EXPERIMENTS
from evenfed.studies.paper.recipes import RECIPES, fitted_to
from evenfed.studies.paper.runs import Setup, load


def select(
    names: Sequence[str], options: ReproduceOptions, progress: Progress
) -> tuple[list[Setup], dict[str, str]]:
    """The sets to run, each read once so that no fault comes late; and why each of the others is skipped.

    A set that was asked for by name is never skipped: its fault is an error.
    """
    names = [name.lower() for name in names]
    wanted = _wanted(names, options.quick)
    if options.data_dir and not options.data_dir.is_dir():
        raise InputError(
            f"{options.data_dir} is not a folder. Give --data-dir one that holds a folder for each data set."
        )
    if options.glove and not options.glove.is_file():
        raise InputError(f"{options.glove} is not a file. Give --glove one such as glove.6B.300d.txt.")
    if options.device != "cpu":
        import_module("evenfed.backends.torch.devices").find_device(options.device)
    setups, skipped = [], {}
    for name, experiments in wanted.items():
        progress.begin(f"Reading {name}")
        try:
            data_dir = options.data_dir if name in names else _at_hand(name, options.data_dir, bool(names))
            recipe, device = fitted_to(RECIPES[name], options), "cpu"
            if recipe.hidden:
                import_module("evenfed.backends.torch")  # it says how to install PyTorch
                device = options.device
            source = load(recipe, data_dir, seed=0).source
            glove = options.glove if recipe.takes_glove else None
            setups.append(Setup(recipe, experiments, source, data_dir, glove, device))
        except InputError as error:
            if name in names:
                raise
            skipped[name] = str(error)
    if not setups:
        raise InputError("\n".join(skipped.values()))
    return setups, skipped


def _wanted(names: Collection[str], quick: bool) -> dict[str, tuple[str, ...]]:
    known = (*EXPERIMENTS, *RECIPES, "all")
    for name in names:
        if name not in known:
            raise InputError(
                f'The paper has no experiment or data set "{name}".{did_you_mean(name, known)} '
                f"The experiments are {', '.join(EXPERIMENTS)}. The data sets are {', '.join(RECIPES)}."
            )
    experiments = [name for name in EXPERIMENTS if name in names]
    offered = {
        name: tuple(entry for entry in recipe.experiments if entry in experiments or not experiments)
        for name, recipe in RECIPES.items()
    }
    sets = [name for name in RECIPES if name in names]
    if quick and not sets and "all" not in names and set(experiments) <= set(offered["synthetic"]):
        sets = ["synthetic"]
    for name in sets:
        if not offered[name]:
            raise InputError(
                f"The paper does not run {', '.join(experiments)} on {name}. "
                f"There it runs {', '.join(RECIPES[name].experiments)}."
            )
    for experiment in experiments:
        if sets and not any(experiment in offered[name] for name in sets):
            places = [name for name in RECIPES if experiment in offered[name]]
            raise InputError(
                f"The paper runs {experiment} on {', '.join(places)}. Name one of those too, or no data set."
            )
    return {name: offered[name] for name in sets or RECIPES if offered[name]}


def _at_hand(name: str, data_dir: Path | None, may_download: bool) -> Path | None:
    """Where to read a set that was not named: the user's folder, or else a copy that the machine has."""
    if name not in PUBLISHED:
        return None
    published = PUBLISHED[name]
    if data_dir and data_dir.name in PUBLISHED and data_dir.name != name:  # another set's own folder
        data_dir = data_dir.parent
    if data_dir and published.within(data_dir):
        return data_dir
    if kept := published.kept():
        return kept
    if data_dir is None and published.downloads and not may_download:
        raise InputError(
            f'The data set {name} is not on this machine. "evenfed reproduce {name}" downloads it; '
            "or pass --data-dir."
        )
    return data_dir
