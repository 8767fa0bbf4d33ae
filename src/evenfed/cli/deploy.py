"""`evenfed deploy`. Each command imports Flower only once it is known to be there."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from evenfed.cli.flags import AsJson, with_flags
from evenfed.cli.help import Command
from evenfed.cli.runs import show_training
from evenfed.cli.screen import console, printable, say
from evenfed.deploy import require_flower
from evenfed.options import DataOptions, OutputOptions, TrainOptions, sort_keywords
from evenfed.options.data import FileOptions
from evenfed.options.deploy import SITE_MATTERS, InitOptions, PreviewOptions, RoundOptions, SiteOptions

Deployment = Annotated[Path, typer.Argument(metavar="DIR", help="The deployment's folder.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder, from DIR/sites.")]
SiteFile = Annotated[Path, typer.Argument(metavar="FILE", help="The site's own table, or LEAF JSON.")]

deploy = typer.Typer(no_args_is_help=True, help="Set up and run a federation of real sites, on Flower.")


@deploy.command(cls=Command)
@with_flags(InitOptions)
def init(folder: Deployment, **options: Any) -> None:
    """Write the Flower app, the server's folder and a folder for each site."""
    (chosen,) = sort_keywords(options, InitOptions)
    require_flower()
    from evenfed.deploy.folders import Address
    from evenfed.deploy.setup import write_deployment

    write_deployment(folder, chosen.sites, Address.parse(chosen.server), chosen.own_keys)
    site = folder / "sites" / chosen.sites[0]
    steps = [
        f"Give each site its own folder from {folder / 'sites'}, and nothing else.",
        *[f"At each site:    evenfed deploy key {site}"] * chosen.own_keys,
        f"At each site:    evenfed deploy preview {site} ITS_FILE.csv  # what its policy.toml lets leave",
        f"On this machine: evenfed deploy server {folder}",
        f"At each site:    evenfed deploy join {site} ITS_FILE.csv",
        f"On this machine: evenfed deploy run {folder} --target COLUMN",
    ]
    say(f"Wrote {folder}, for a server at {chosen.server}. Next:")
    say("\n".join(f"  {number}. {step}" for number, step in enumerate(steps, 1)))


@deploy.command(cls=Command)
def key(
    site: SiteFolder,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the site's key.")] = False,
) -> None:
    """At a site: make its private key, which never leaves it."""
    require_flower()
    from evenfed.deploy.setup import write_site_key

    public = write_site_key(site, overwrite)
    say(f"Made the private key. Send {public} to the server, to be kept as server/keys/{public.name}.")


@deploy.command(cls=Command)
@with_flags()
def server(folder: Deployment) -> None:
    """Start the server, and keep it running."""
    require_flower()
    from evenfed.deploy.server import serve

    serve(folder, say)


@deploy.command(cls=Command)
@with_flags(
    DataOptions, PreviewOptions, without={"data_dir"}, common="--target --drop --model --secure --share-names"
)
def preview(site: SiteFolder, file: SiteFile, **options: Any) -> None:
    """At a site: show what a run would take from its file under its policy, and send nothing."""
    reading, chosen = sort_keywords(options, DataOptions, PreviewOptions)
    require_flower()
    from evenfed.deploy import preview

    console().print(printable("\n".join(preview.preview(site, file, reading, chosen))), soft_wrap=True)


@deploy.command(cls=Command)
@with_flags(FileOptions, SiteOptions)
def join(site: SiteFolder, file: SiteFile, **options: Any) -> None:
    """At a site: connect to the server, and serve its runs from the site's own file."""
    saved, own = sort_keywords(options, FileOptions, SiteOptions)
    require_flower()
    from evenfed.deploy.site import join_with_file

    join_with_file(site, file, saved, own, say)


@deploy.command(cls=Command)
def approve(
    site: SiteFolder,
    code: Annotated[
        str, typer.Argument(metavar="CODE", help="What the site showed when it refused the run.")
    ],
) -> None:
    """At a site whose policy asks for it: allow one run."""
    from evenfed.sites import approvals

    say(f"Approved, until it has ended: {approvals.approve(site, code)}\nThe server can now start it again.")


@deploy.command(cls=Command)
@with_flags(
    DataOptions,
    TrainOptions,
    RoundOptions,
    OutputOptions,
    without=SITE_MATTERS,
    common="--target --drop --secure --model --sites --out",
)
def run(folder: Deployment, as_json: AsJson = False, **options: Any) -> None:
    """On the server's machine: train on the sites, show who is served how well, and save the run."""
    require_flower()
    from evenfed.deploy.training import run_deployment

    show_training(partial(run_deployment, folder, options), as_json)
