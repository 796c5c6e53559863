"""From what follows `--model` to the model."""

import os
import re
from pathlib import Path

from gpudoctor.model.errors import BadInput
from gpudoctor.probes.host import Host
from gpudoctor.selection.models import counted, gguf, ollama, safetensors
from gpudoctor.selection.models.files import PART
from gpudoctor.selection.models.shape import Model

FORMS = "a GGUF file, a safetensors folder, a name in ollama's store, or a size such as 70B:q4"
LISTED = 8
# Hugging Face's cache names a model's folder for a commit.
HUB_FOLDER = re.compile(r"models--([^/\\]+)(?:[/\\]snapshots[/\\]\w+)?$")


def find_model(text: str, host: Host) -> Model:
    if not text.strip():
        raise BadInput(f"--model is empty; give {FORMS}")
    path = Path(os.path.expanduser(text))
    if os.path.exists(path):
        try:
            return _from_path(path)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if found := counted.NAME.fullmatch(text.strip()):
        return counted.read_model(found)
    stored = ollama.manifests(host)
    if manifest := stored.get(ollama.stored_name(text.strip())):
        return ollama.read_model(manifest, text.strip(), host.env)
    raise BadInput(_not_found(text, host, list(stored)))


def _from_path(path: Path) -> Model:
    whole = os.path.abspath(path)
    cached = HUB_FOLDER.search(whole)
    name = cached[1].replace("--", "/") if cached else os.path.basename(whole)
    if path.suffix == ".safetensors" and not path.is_dir():
        return safetensors.read_model(path.parent, name, path)
    if path.name in ("config.json", "model.safetensors.index.json"):
        return _from_path(path.parent)
    if not path.is_dir():
        return gguf.read_model(path, name)
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    if any(file.suffix == ".safetensors" for file in files):
        return safetensors.read_model(path, name)
    models = {
        PART.sub(r"\1", file.name): file
        for file in reversed(files)
        if file.suffix.lower() == ".gguf" and "mmproj" not in file.name
    }
    if len(models) == 1:
        return _from_path(*models.values())
    if models:
        names = sorted(file.name for file in models.values())
        raise BadInput(f"{path} holds {len(models)} models; name one: {_some(names)}")
    if len(revisions := list(path.glob("snapshots/*/"))) == 1:  # Hugging Face's cache
        return _from_path(revisions[0])._replace(name=name)
    raise BadInput(f"{path} holds no .gguf or .safetensors file")


def _not_found(text: str, host: Host, stored: list[str]) -> str:
    if re.search(r"^[./~\\]|\.(gguf|safetensors)$", text):
        return f"cannot read {text}: there is no such file or folder"
    if re.match(r"\d+x[\d.]+b", text, re.IGNORECASE):
        return f"for {text}, give all its parameters and the active ones: Mixtral is 47B-A13B"
    message = f"no model {text!r} is here; give {FORMS}"
    if stored:
        same = [name for name in stored if name.partition(":")[0] == text.lower().partition(":")[0]]
        message += f". ollama has {_some(same or stored)}"
    for store in ollama.stores(host):
        try:
            os.listdir(store / "manifests")
        except PermissionError:
            message += f". You may not read ollama's store in {store}"
        except OSError:
            continue
    return message


def _some(names: list[str]) -> str:
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more
