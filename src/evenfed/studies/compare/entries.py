"""Who takes part in a comparison, from the options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from evenfed.errors import InputError, choose_from, did_you_mean
from evenfed.options import TrainOptions
from evenfed.options.compare import CompareOptions
from evenfed.rules.registry import RULES, make_rule, setting_fields
from evenfed.rules.rule import Rule
from evenfed.search.tree_sizes import TREE_SETTINGS, tree_settings

AUTO, AUTO_SHARED, ALONE, POOLED = "auto", "auto-shared", "alone", "pooled"
_NAMES = (AUTO, AUTO_SHARED, *RULES, ALONE, POOLED)


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the comparison. One without a rule is auto or a reference, and its name says which."""

    name: str
    rule: Rule | None = None
    fixed: frozenset[str] = frozenset()  # the rule's fields that the user gave


def entries_of(options: CompareOptions) -> list[Entry]:
    """The chosen methods, then training alone and the pooled model. Bad names and settings are refused."""
    options.refuse_without_epsilon()
    if options.secure:
        raise InputError("--secure changes no result without --epsilon. Add that, or leave it out.")
    if options.backend == "flower":
        raise InputError("compare needs all rows in one place, to pool them. Leave out --backend flower.")
    tree_settings(TrainOptions(set=settings_of_trees(options)))
    if settings_of_trees(options) and options.model not in (None, "auto", "trees"):
        raise InputError(f"--set {next(iter(settings_of_trees(options)))} is for trees. Leave out --model.")
    algorithms = AUTO if options.algorithms is None and options.model == "trees" else options.algorithms
    chosen = _labelled(algorithms, options.personalize)
    settings = _settings_by_method(options, [method for method in chosen.values() if method in _NAMES])
    entries = []
    for label, method in chosen.items():
        if isinstance(method, Rule):
            entries.append(Entry(label, method))
        elif method in RULES:
            fixed = frozenset(setting_fields(method)[name] for name in settings[method])
            entries.append(Entry(label, make_rule(method, settings[method]), fixed))
        else:
            entries.append(Entry(label))
    if options.against is not None and options.against not in chosen:
        raise InputError(
            f'--against names "{options.against}", which is not in this comparison.'
            + choose_from(options.against, chosen)
        )
    return entries


def settings_of_trees(options: CompareOptions) -> dict[str, Any]:
    return {name: value for name, value in (options.set or {}).items() if name in TREE_SETTINGS}


def train_options(options: CompareOptions, seed: int) -> TrainOptions:
    """What all entries share, as the options of one run on one core."""
    shared = {entry.name for entry in fields(TrainOptions)} - {"q", "set", "epsilon"}
    values = {name: value for name, value in vars(options).items() if name in shared and value is not None}
    return replace(TrainOptions(**values), seed=seed, threads=1, eval_every=0)


def _labelled(algorithms: Any, personalize: bool) -> dict[str, Any]:
    """Each method by the name of its row."""
    if isinstance(algorithms, Mapping):
        pairs = [(str(label), _checked(method)) for label, method in algorithms.items()]
    else:
        pairs = [("", _checked(method)) for method in _expanded(algorithms)]
    if not pairs:
        raise InputError("--algorithms names no method. Leave it out to compare them all.")
    chosen: dict[str, Any] = {}
    for label, method in pairs:
        if method in _NAMES and method not in RULES:
            chosen[method] = method
            chosen |= {AUTO_SHARED: AUTO_SHARED} if method == AUTO and personalize else {}
        elif label in _NAMES and label not in RULES:
            raise InputError(f'The name "{label}" is taken. Give your method another.')
        else:
            chosen[label or _label(method, [other for _, other in pairs], chosen)] = method
    return chosen | {ALONE: ALONE, POOLED: POOLED}


def _expanded(algorithms: Any) -> list[Any]:
    if isinstance(algorithms, str):
        algorithms = [name.strip() for name in algorithms.split(",") if name.strip()]
    elif not isinstance(algorithms, Iterable):
        algorithms = ["all" if algorithms is None else algorithms]
    return [one for method in algorithms for one in ((AUTO, *RULES) if method == "all" else (method,))]


def _checked(method: Any) -> Any:
    if isinstance(method, str) and method not in _NAMES:
        setting_fields(method)  # refuses it, with the valid names
    if not isinstance(method, str | Rule):
        raise InputError(
            f"algorithms must hold methods' names, or instances of evenfed.Rule's subclasses, not {method!r}."
        )
    return method


def _label(method: Any, everyone: list[Any], taken: Mapping[str, Any]) -> str:
    """A name; or a rule's class, with its settings if the class is there twice."""
    if isinstance(method, str):
        return method
    twins = sum(type(other) is type(method) for other in everyone) > 1
    label = repr(method) if twins else type(method).__name__
    return f"{label} {len(taken) + 1}" if label in taken or label in _NAMES else label


def _settings_by_method(options: CompareOptions, names: list[str]) -> dict[str, dict[str, Any]]:
    """`--q` and `--set` by method: a bare setting goes to every method that has it."""
    valid = {name: setting_fields(name) for name in names if name in RULES}
    settings: dict[str, dict[str, Any]] = {name: {} for name in valid}
    given = {**({} if options.q is None else {"q": options.q}), **(options.set or {})}
    given = {key: value for key, value in given.items() if key not in TREE_SETTINGS}
    for key, value in sorted(given.items(), key=lambda pair: "." in str(pair[0])):
        method, _, setting = str(key).rpartition(".")
        targets = [name for name in valid if setting in valid[name] and method in ("", name)]
        for name in targets:
            settings[name][setting] = value
        if not targets and not (key == "q" and options.q is not None and {AUTO, AUTO_SHARED} & set(names)):
            known = [f"{name}.{setting}" for name in valid for setting in valid[name]]
            offer = f"Their settings are: {', '.join(known)}." if known else "They have no settings."
            hint = did_you_mean(str(key), known if method else [one.partition(".")[2] for one in known])
            raise InputError(f'None of the named methods has a setting "{key}".{hint} {offer}')
    return settings
