"""Any call may come twice, and a run that an earlier release began may be carried on."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

import evenfed
from tests.sites.fakes import SILENT, Federated

DITTO = {"algorithm": "ditto", "rounds": 3, "lr": 0.1}


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("options", [DITTO, {"rounds": 3}], ids=["ditto", "auto"])
def test_a_site_that_gets_every_call_twice_ends_with_the_same_one_folder(hospitals, options, secure):
    def twice(name):
        return SimpleNamespace(reply=lambda call: [hospitals.site(name).reply(call) for _ in range(2)][1])

    options = options | {"secure": secure}
    hospitals.train(out=hospitals.folder / "once", **options)
    run = hospitals.train(Federated(twice, hospitals.names), **options)
    assert run.summary["faults"] == []
    assert not any("may lack" in warning for warning in run.summary["warnings"])
    once, again = sorted((hospitals.folder / "east" / "runs").iterdir())
    assert (once / "model.safetensors").read_bytes() == (again / "model.safetensors").read_bytes()


def test_an_unfinished_run_of_format_1_is_resumed_though_its_hashes_of_sites_were_others(hospitals):
    with pytest.raises(evenfed.TrainingError):
        hospitals.train(hospitals.connect(lambda _, round_, *__: SILENT if round_ > 2 else None), **DITTO)
    path = hospitals.folder / "run/checkpoint/job.json"
    job = json.loads(path.read_text())
    path.write_text(json.dumps(job | {"format": 1, "data": dict.fromkeys(job["data"], "0123456789abcdef")}))
    assert hospitals.train(resume=True, **DITTO).summary["rounds"] == 3


def test_a_new_process_at_a_site_knows_every_record_that_can_be_sent():
    code = """
import importlib, pkgutil
import evenfed.exchange, evenfed.sites.site
from evenfed.packing import MESSAGES, pack
evenfed.sites.site.read_message(pack(0))
known = set(MESSAGES)
for module in pkgutil.iter_modules(evenfed.exchange.__path__, "evenfed.exchange."):
    importlib.import_module(module.name)
print([record.__name__ for record in MESSAGES if record not in known])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
