"""The shapes of `run.json` and of the other commands' JSON. At run time they are plain dicts.

Each is built in one function and never changed afterwards. docs/reference has what the keys mean.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

Score = Any  # a float, or None where it is undefined
FairnessMetrics = dict[str, Score]  # by the keys of `metrics.fairness.KEYS`
Intervals = dict[str, list[Score]]  # each metric's two limits
Job = dict[str, dict[str, Any]]


class ColumnEntry(TypedDict):
    name: str
    role: str
    note: str


class DataEntry(TypedDict):
    source: str
    task: str
    clients: int
    rows: int | None  # unknown where whole clients are protected
    classes: list[Any] | None
    split: NotRequired[str]
    columns: list[ColumnEntry]
    notes: NotRequired[list[str]]


class Evaluation(TypedDict):
    """Of two classes. Rates are in percent."""

    events: int
    auc: Score
    brier: Score
    observed_expected: Score
    calibration_slope: Score
    sensitivity: Score
    specificity: Score
    ppv: Score


class PooledEvaluation(Evaluation):
    positive: Any
    threshold: float


class CalibrationEntry(TypedDict):
    rows: int
    predicted: float
    observed: float
    low: float
    high: float


class RiskGroup(TypedDict):
    """The percent of its rows that are free of the event at each time. `observed` is Kaplan and Meier's."""

    rows: int
    events: int
    predicted: list[float]
    observed: list[Score]


class SurvivalCurves(TypedDict):
    times: list[float]
    groups: list[RiskGroup]  # from the lowest risk up


class ClientEntry(TypedDict):
    client: str
    train: NotRequired[int]
    validation: NotRequired[int]
    test: int
    score: Score
    low: Score
    high: Score
    loss: Score
    baseline: Score
    change_low: NotRequired[Score]
    change_high: NotRequired[Score]
    shared: NotRequired[Score]
    alone: NotRequired[Score]
    no_skill: Score
    evaluation: Evaluation | None


class SubgroupEntry(TypedDict):
    """A group's test rows at all clients together."""

    column: str
    value: str | None  # None for the rows that have no value
    rows: int
    score: Score
    low: Score
    high: Score
    no_skill: Score
    evaluation: Evaluation | None
    baseline: Score
    change_low: Score
    change_high: Score
    findings: list[str]  # of "behind", "base_rate", "behind_by_auc", "worse_off" and "better_off"


class Uncertainty(TypedDict):
    test: Intervals  # None only where no client has a score
    change: Intervals | None
    noise_share: Score
    unscored: int
    behind: list[str]
    worse_off: list[str]
    better_off: list[str]
    better_alone: list[str]
    skill: list[Score]
    base_rate: list[str]


class Results(TypedDict):
    """Who is served how well: what a run and an audit have in common."""

    test: FairnessMetrics
    test_loss: FairnessMetrics
    baseline: FairnessMetrics | None
    no_skill: FairnessMetrics
    evaluation: PooledEvaluation | None
    calibration: list[CalibrationEntry] | None
    clients: list[ClientEntry]
    subgroups: list[SubgroupEntry] | None
    uncertainty: Uncertainty


class Unseen(Results):
    """Of the clients that never trained."""

    count: int


class Coefficients(TypedDict):
    """Of a linear model, in the columns' own units."""

    terms: list[dict[str, Any]]  # the rows of coefficients.csv
    notes: list[str]


class CandidateEntry(TypedDict):
    kind: str
    model: str
    q: float
    weighting: str
    l2: float
    strength: float | None
    anchor: float | None
    settings: dict[str, Any]
    figure: Score
    validation: FairnessMetrics
    chosen: bool


class ImportanceEntry(TypedDict):
    column: str
    share: float


class FaultEntry(TypedDict):
    client: str
    round: int
    reason: str


class ReleaseEntry(TypedDict):
    """Sums of vectors of length 1 at most, with Gaussian noise."""

    name: str
    rows: str  # "training", "test" or "all": a row pays only for the releases that it is in
    times: int
    noise: float  # its standard deviation
    sampling: float  # each client's chance of being in one


class Privacy(TypedDict):
    epsilon: float
    delta: float
    unit: str
    spent: dict[str, float]
    releases: list[ReleaseEntry]
    noise_by: str  # "each site", "all sites together" or "the server"


class Origin(TypedDict, total=False):
    """What only some runs say of where they come from."""

    job: Job  # one that can be resumed
    contribution: str  # the method of the `contribute` that made it
    site: str  # in a site's own folder, or that of a single adapted client
    adapted: list[dict[str, Any]]  # of `adapt`: each "client", and the "settings" of its personal model


class Common(TypedDict):
    format: int
    metric: str
    data: DataEntry
    warnings: list[str]
    command: str | None
    verdict: list[str]


class RunSummary(Common, Results, Origin):
    algorithm: str
    q: float | None
    rounds: int
    client_updates: int
    seconds: float | None
    model: str
    backend: str
    seed: int
    weighting: str
    l2: float
    lr: float | None
    settings: dict[str, Any]
    personalized: bool
    stopped: str | None
    shared: FairnessMetrics | None
    alone: FairnessMetrics | None
    candidates: list[CandidateEntry]
    reasons: list[str]
    importance: list[ImportanceEntry] | None
    faults: list[FaultEntry]
    privacy: Privacy | None
    folds: int | str | None
    unseen: Unseen | None
    fair_over: str
    coefficients: Coefficients | None
    survival: SurvivalCurves | None


class AuditSummary(Common, Results):
    prediction: str
    against: str | None
    seed: int
    missing: int
    requirements: list[dict[str, Any]]


class ContributionEntry(TypedDict):
    client: str
    train: int
    validation: int
    test: int
    contribution: Score
    low: Score
    high: Score
    share: Score
    payout: Score
    alone: Score
    score: Score
    gain: Score
    finding: str


class ContributionSummary(Common):
    method: str
    total: float
    valued_by: str
    beats_untrained: bool | None
    budget: float | None
    model: str
    seed: int
    settings: dict[str, Any]
    rounds: int
    client_updates: int
    seconds: float
    joining: dict[str, Any]
    clients: list[ContributionEntry]


class ComparisonSummary(Common):
    job: NotRequired[Job]  # only when written to a folder
    model: str
    seeds: list[int]
    trials: int
    against: str | None
    noise: Any
    seconds: float
    methods: list[dict[str, Any]]
    rehearsal: dict[str, Any] | None  # of a private run, with --epsilon


Summary = RunSummary | AuditSummary


def every_client(summary: RunSummary) -> list[ClientEntry]:
    """Those that trained, and those that were held out."""
    return [*summary["clients"], *(unseen["clients"] if (unseen := summary.get("unseen")) else ())]


def by_name(entry: Any) -> Mapping[str, Any]:
    """Any of these, for a reader whose key is a variable."""
    return entry
