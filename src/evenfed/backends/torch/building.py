"""From a name, a factory or the user's module to a `TorchModel`, for a new run or a saved one."""

import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

import torch
from torch import nn

from evenfed.backends.torch.devices import CPU, find_device, isolated
from evenfed.backends.torch.frozen import check_same_base, checksums
from evenfed.backends.torch.glove import read_glove
from evenfed.backends.torch.losses import checked_loss, choose_loss
from evenfed.backends.torch.metric import RowMetric
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.networks import NETWORKS, built_in, default_widths, input_shape
from evenfed.backends.torch.pretrained import refuse_other_vocabulary
from evenfed.backends.torch.state import copy_with_module
from evenfed.backends.torch.structured import StructuredLoss
from evenfed.backends.torch.traits import examine, first_line
from evenfed.data.encoder import Encoder
from evenfed.errors import InputError, did_you_mean
from evenfed.options.train import LearningOptions


def build_model(model: Any, encoder: Encoder, options: LearningOptions) -> TorchModel:
    """An untrained model for the encoder's rows. The user's own module is copied, and never touched."""
    device = find_device(options.device)
    is_name = isinstance(model, str) and ":" not in model
    name = model if is_name else "module"
    if options.hidden and name not in NETWORKS:
        raise InputError("--hidden gives the widths of mlp, cnn or lstm, so it does not apply to this model.")
    if options.glove is not None and (name != "lstm" or encoder.schema.kind != "words"):
        raise InputError(
            "--glove gives word vectors, so it needs --model lstm and text that is made of words."
        )
    spec: dict[str, Any] = {"name": name}
    with isolated(CPU, options.seed):
        if is_name:
            vectors = None if options.glove is None else read_glove(options.glove, encoder.vocabulary)
            if name in NETWORKS:
                spec["hidden"] = list(options.hidden or default_widths(name, encoder, vectors is not None))
            if vectors is not None:
                spec["word_vectors"] = vectors.shape[1]
            module = built_in(spec, encoder)
            if vectors is not None:
                module.get_parameter("embedding.weight").copy_(torch.from_numpy(vectors))
        else:
            module = _users_module(model, encoder)
            refuse_other_vocabulary(module, encoder)
            if frozen := checksums(module):  # a factory draws any random base again from the seed
                spec |= {"frozen": frozen, "seed": options.seed}
    if options.kept_local():
        spec["local_layers"] = list(options.kept_local())
    if not any(tensor.requires_grad for tensor in module.parameters()):
        raise InputError("The module has no parameter to train: it has none, or all are frozen.")
    if callable(options.metric):
        spec["metric"] = options.metric_name
    built = _wrap(module, spec, encoder, device, options.loss)
    if spec["name"] == "module":  # personal models are stored by their places among these
        built.spec["moving"] = built.state.moving_names
    built.metric = RowMetric(options.metric) if callable(options.metric) else None
    return built


def restore_model(
    spec: Mapping[str, Any], encoder: Encoder, module: Any = None, device: str = "cpu"
) -> TorchModel:
    """The model of a saved run, ready for `from_tensors`. Nothing that `spec` names is imported."""
    place = find_device(device)
    if spec.get("name") == "module" and module is None:
        raise InputError(
            "This run trained a module of your own, and a run folder holds no code. Pass it again: "
            "evenfed.load(path, model=module), or --model package.module:factory."
        )
    with isolated(CPU, spec.get("seed", 0)):
        rebuilt = _users_module(module, encoder) if spec.get("name") == "module" else built_in(spec, encoder)
    check_same_base(rebuilt, spec.get("frozen", {}))
    return _wrap(rebuilt, dict(spec), encoder, place, None)


def _wrap(
    module: nn.Module, spec: dict[str, Any], encoder: Encoder, device: torch.device, loss: Any
) -> TorchModel:
    if device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in module.state_dict().values()):
        raise InputError("mps has no float64, and the module uses it. Pass module.float(), or --device cpu.")
    if isinstance(loss, nn.Module):
        loss = deepcopy(loss).to(device)
    if not encoder.task.needs_own_loss:
        return TorchModel(module, spec, encoder, choose_loss(encoder.task, spec["name"], loss), device)
    function: Any = (
        loss if loss is None else checked_loss(loss)
    )  # a loaded run has none, and predicts without
    return TorchModel(module, spec, encoder, StructuredLoss(function), device)


def _users_module(model: Any, encoder: Encoder) -> nn.Module:
    name = model if isinstance(model, str) else getattr(model, "__name__", "the factory")
    if isinstance(model, str):
        model = _find_factory(model)
    if callable(model) and not isinstance(model, nn.Module):
        model = _make(model, name, encoder)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"A model is a name, a torch.nn.Module or a factory that returns one, not {type(model).__name__}."
        )
    try:
        module = copy_with_module(model, model)
    except Exception as error:  # the user's code
        raise InputError(
            f"The module cannot be copied ({first_line(error)}), and evenfed trains a copy. "
            "Keep open files and locks out of its attributes."
        ) from error
    _refuse_odd_tensors(module)
    if isinstance(module, torch.jit.ScriptModule):  # its copy forgets which parameters train
        for copied, own in zip(module.parameters(), model.parameters(), strict=True):
            copied.requires_grad_(own.requires_grad)
    module.zero_grad()
    if any(nn.parameter.is_lazy(tensor) for tensor in (*module.parameters(), *module.buffers())):
        if encoder.schema.kind == "keywords":
            raise InputError("The module has lazy layers. Call it once on a batch, so that they have sizes.")
        # A first pass gives lazy layers their sizes.
        modes = {layer: layer.training for layer in module.modules()}
        sample = torch.zeros(2, *input_shape(encoder), dtype=torch.int64 if encoder.tokens else torch.float32)
        examine(module.cpu().eval(), sample, torch.float32)
        for layer, training in modes.items():
            layer.training = training
    return module


def _refuse_odd_tensors(module: nn.Module) -> None:
    """Those that a vector of real numbers cannot hold."""
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.is_meta:
            fault, remedy = "on the meta device, so it has no values", "Load its weights first"
        elif tensor.layout != torch.strided:
            fault, remedy = "sparse", "Keep it as a plain attribute, or call to_dense()"
        elif tensor.is_complex() and tensor.requires_grad:
            fault, remedy = "complex", "Store it with torch.view_as_real, and undo that in forward"
        else:
            continue
        raise InputError(f'The module\'s "{name}" is {fault}. {remedy}.')


def _find_factory(address: str) -> Any:
    package, _, attribute = address.rpartition(":")
    package = package.removesuffix(".py").replace("/", ".").lstrip(".")
    if not package or not attribute:
        raise InputError(f'--model "{address}" must be package.module:factory, such as my_net:build.')
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    invalidate_caches()
    try:
        found = import_module(package)
    except Exception as error:  # the user's code
        raise InputError(
            f'--model {address}: "{package}" cannot be imported ({first_line(error)}). '
            "It must be installed, or lie in the current folder."
        ) from error
    finally:
        sys.path.remove(folder)
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError as error:
        raise InputError(
            f'--model {address}: "{package}" has no "{attribute}".{did_you_mean(attribute, dir(found))}'
        ) from error


def _make(factory: Callable[..., Any], name: str, encoder: Encoder) -> Any:
    offered = {"input_shape": input_shape(encoder), "outputs": encoder.task.outputs, "tokens": encoder.tokens}
    try:
        wanted = inspect.signature(factory).parameters
        return factory(**{key: value for key, value in offered.items() if key in wanted})
    except Exception as error:  # the user's code
        raise InputError(
            f"{name} failed to make a module: {first_line(error)}. A factory takes no arguments, "
            "or those named input_shape, outputs and tokens."
        ) from error
