"""Value the clients, train the models that they get by joining, and gather the summary."""

from dataclasses import fields, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from evenfed.contribution.alone import train_alone
from evenfed.contribution.by_rounds import by_rounds
from evenfed.contribution.cgsv import cgsv
from evenfed.contribution.choice import check_exact, default_method, members_of
from evenfed.contribution.fedavg import usual_work
from evenfed.contribution.ledger import ledger
from evenfed.contribution.retraining import exact, leave_one_out, trainer_for
from evenfed.contribution.utility import Utility, Valuation, beats_untrained
from evenfed.data.federation import Federation
from evenfed.data.split import has_validation_share
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.journal import Journal
from evenfed.engine.loop import Engine
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import ALL_ROWS, Indexes
from evenfed.families.family import family_of, local_steps
from evenfed.options.contribute import ContributeOptions
from evenfed.options.train import LOCAL_STEPS, LearningOptions, TrainOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.training import finish_run
from evenfed.progress import Progress
from evenfed.report.contribution.verdict import verdict
from evenfed.runs.run import Run
from evenfed.runs.storage import FORMAT
from evenfed.studies.coalitions import PortableEngine, across_cores
from evenfed.summary import ContributionSummary
from evenfed.training.fit import fit


def borrows_validation(federation: Federation, options: ContributeOptions) -> bool:
    """Whether to take validation rows from training: only for a split column that names none."""
    return options.method != "cgsv" and federation.parts is not None and not has_validation_share(federation)


def study(
    clients: Clients,
    options: ContributeOptions,
    progress: Progress,
    command: str | None,
    working: Path | None = None,
) -> tuple[ContributionSummary, Run]:
    """The summary, and the run that clients' gains refer to: cgsv's rewards, or else auto's for this model.

    Finished work is kept in the folder `working`, and what is there already is not done again.
    """
    started = perf_counter()
    training = TrainOptions(**{entry.name: getattr(options, entry.name) for entry in fields(LearningOptions)})
    checkpoint = Checkpoint(working) if working else None  # of the run; a journal has the coalitions
    of_rewards = checkpoint if options.method == "cgsv" else None
    engine: Engine = PortableEngine(clients.backend, options, progress, of_rewards)
    local_steps(engine.model)  # every method needs them
    source = clients.data["source"]
    members = members_of(engine, source)
    method = options.method or default_method(engine, len(members))
    logs = [engine.log]
    if method == "cgsv":
        valuation, work = cgsv(engine, members, options)
        # A noisy client's reward is meant to be bad, and unlike clients' mean model may be: either will do.
        helps = beats_untrained(engine, valuation.model) or beats_untrained(engine, valuation.model, True)
        fitted = Fitted(valuation.model, lr=work.lr, l2=work.l2, settings=valuation.settings)
        fitted.personalized, fitted.alone = True, train_alone(engine, work)
    else:
        if not engine.roster.rows("validation").any():
            raise InputError(
                f"{source}: {method} values models on clients' validation rows, and the split leaves none. "
                "Give --split a validation share, as in 60/20/20, or use --method cgsv, which needs none."
            )
        utility = Utility(engine, options.metric_name or "loss")
        with Journal(working) as engine.journal:
            engine.journal.open(clients.backend, progress)
            valuation = _value(engine, utility, members, method, training, options.orders)
        helps = beats_untrained(engine, valuation.model)
        engine = Engine(clients.backend, options.seed, checkpoint, progress)  # the run gets its own history
        logs.append(engine.log)
        fitted = _joint_models(engine, training)
    algorithm = "cgsv" if method == "cgsv" else "auto"
    run = finish_run(clients, engine, fitted, algorithm, started, command, {"contribution": method})
    joining, entries = ledger(
        valuation, members, run.summary, options.budget, by_cosine=method == "cgsv", is_noise=helps is False
    )
    facts: ContributionSummary = {
        "format": FORMAT,
        "method": method,
        "total": valuation.total,
        "valued_by": "cosine" if method == "cgsv" else options.metric_name or "loss",
        "beats_untrained": helps,
        "budget": options.budget,
        "metric": run.summary["metric"],
        "model": run.summary["model"],
        "seed": options.seed,
        "settings": valuation.settings,
        "rounds": sum(log.rounds for log in logs),
        "client_updates": sum(log.client_updates for log in logs),
        "seconds": round(perf_counter() - started, 4),
        "data": clients.data,
        "joining": joining,
        "clients": entries,
        "warnings": [*clients.warnings, *valuation.warnings],
        "verdict": [],
        "command": command,
    }
    return {**facts, "verdict": verdict(facts)}, run


def _value(
    engine: Engine, utility: Utility, members: Indexes, method: str, options: TrainOptions, orders: int | None
) -> Valuation:
    if method == "exact":
        check_exact(engine, members, options)
    with np.errstate(over="ignore", invalid="ignore"):  # a diverged model is noticed when it is valued
        if method == "shapley":
            return by_rounds(engine, utility, members, options, orders)
        trainer = trainer_for(engine, utility, members, options)
        return (exact if method == "exact" else leave_one_out)(trainer, across_cores)


def _joint_models(engine: Engine, options: TrainOptions) -> Fitted:
    if family_of(engine.model.spec).has_solver:  # options for local steps are for the valued runs, not auto
        unset: dict[str, Any] = dict.fromkeys(("rounds", *LOCAL_STEPS))
        options = replace(options, **unset)
    fitted = fit(engine, options)
    if fitted.failure:
        raise TrainingError(fitted.failure)
    if fitted.alone is None:  # auto had too few validation rows to choose by
        work = replace(usual_work(engine, options), lr=fitted.lr or 1.0, part=ALL_ROWS)
        fitted.alone = train_alone(engine, work)
    return fitted
