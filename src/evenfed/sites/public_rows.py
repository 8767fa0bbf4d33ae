"""A site's rows in a private run: read by the public schema, and with nothing left out for being rare."""

from evenfed.data.prepare import arrange
from evenfed.data.prepared import Prepared
from evenfed.options.privacy import ROW
from evenfed.sites.description import Read, keywords_of
from evenfed.sites.gate import Gate, RefusedError
from evenfed.sites.messages import Agreement, Job


def public_columns(job: Job) -> tuple[str, ...]:
    """Those that the run learns from."""
    assert job.guarantee is not None
    schema = job.guarantee.schema
    target = schema.find(job.reading.get("target", ""))
    return tuple(one.name for one in schema.columns if one is not target)


def public_rows(read: Read, job: Job, gate: Gate) -> Prepared:
    from evenfed.data.public.rows import public_encoder  # most messages need no table reader
    from evenfed.data.public.split import parts_by_row

    assert job.guarantee is not None
    if job.guarantee.unit != ROW or job.brings_code:
        raise RefusedError("can protect only the rows of a linear model")
    rows = read(keywords_of(job, gate))
    parts = parts_by_row(rows, job.learning["seed"])
    return arrange(rows, parts, public_encoder(rows, job.guarantee.schema, "flat"))


def agreed_rows(read: Read, agreement: Agreement, gate: Gate) -> Prepared:
    rows = public_rows(read, agreement.job, gate)
    if rows.encoder.to_json() != agreement.encoder or agreement.family != "linear":
        raise RefusedError("reads the schema in another way than the server")
    return rows
