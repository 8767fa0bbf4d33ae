"""Options of `export`."""

from dataclasses import dataclass
from pathlib import Path

from evenfed.errors import InputError
from evenfed.options.fields import Options, option


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """Which model is written, and where."""

    out: Path | None = option(None, "The .onnx file to write.", metavar="FILE")
    shared: bool = option(False, "Write the shared model, also from a site's own folder.")
    overwrite: bool = option(False, "Replace the file if it exists.")

    def checked_out(self) -> Path:
        if self.out is None:
            raise InputError("Name the file to write, as in --out model.onnx.")
        if self.out.is_dir():
            raise InputError(f"{self.out} is a folder. Give --out a file, such as {self.out / 'model.onnx'}.")
        if self.out.suffix.lower() != ".onnx":
            raise InputError(f"--out writes ONNX, so its name must end in .onnx. Rename {self.out}.")
        if self.out.exists() and not self.overwrite:
            raise InputError(f"{self.out} exists already. Choose another --out, or pass --overwrite.")
        return self.out
