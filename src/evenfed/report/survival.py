"""Predicted survival against Kaplan and Meier's, by risk group."""

from evenfed.errors import counted
from evenfed.report.chart import Chart, Series
from evenfed.report.findings import Findings
from evenfed.report.words import target_of

_NAMES = {
    1: ["all rows"],
    2: ["lower risk", "higher risk"],
    3: ["low risk", "middle risk", "high risk"],
    4: ["lowest risk", "low risk", "high risk", "highest risk"],
}
_COLOURS = "blue", "green", "orange", "red"


def survival_chart(found: Findings) -> Chart | None:
    if not (curves := found.run and found.run.get("survival")):
        return None
    times, groups, series = curves["times"], curves["groups"], []
    corners = [time for time in times for _ in range(2)][1:]
    for place, (name, group) in enumerate(zip(_NAMES[len(groups)], groups, strict=True)):
        colour = _COLOURS[round(place * (len(_COLOURS) - 1) / max(len(groups) - 1, 1))]
        label = f"{name}: {counted(group['events'], 'event')} in {counted(group['rows'], 'row')}"
        steps = [share for share in group["observed"] for _ in range(2)][:-1]
        series += [Series("line", corners, steps, label, colour)]
        series += [Series("dashed", times, group["predicted"], colour=colour)]
    whose = "This site's" if "site" in found.summary else "The"
    caption = (
        f"{whose} test rows, in groups by predicted risk. Solid lines are Kaplan-Meier estimates, and dashed "
        "ones the model's mean prediction. Where a dashed line is above its solid one, the model expects too "
        "few events."
    )
    time = target_of(found.summary["data"])
    return Chart("Survival by risk group", f"time ({time})", "free of the event (%)", series, caption)
