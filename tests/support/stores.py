"""Stores laid out as Ollama and LM Studio lay out theirs."""

import hashlib
import json
import shutil

DEFAULT_HOST = "registry.ollama.test"


class OllamaStore:
    def __init__(self, folder):
        self.folder = folder

    def add(self, name, weights=None, config=None, **layers):
        """Returns the manifest. A layer is a path, a text, or what to write as JSON."""
        path, _, tag = name.partition(":")
        parts = path.split("/")
        parts = [DEFAULT_HOST, "library"][: 3 - len(parts)] + parts
        if weights:
            layers = {"model": weights, **layers}
        manifest = {
            "schemaVersion": 2,
            "config": self._blob(config or {"model_format": "gguf"}),
            "layers": [
                {"mediaType": f"application/vnd.ollama.image.{kind}", **self._blob(content)}
                for kind, content in layers.items()
            ],
        }
        file = self.folder.joinpath("manifests", *parts, tag or "latest")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(manifest))
        return file

    def blob_of(self, content):
        return self.folder / "blobs" / f"sha256-{hashlib.sha256(_bytes(content)).hexdigest()}"

    def _blob(self, content):
        blob = self.blob_of(content)
        blob.parent.mkdir(parents=True, exist_ok=True)
        size = blob.write_bytes(_bytes(content))
        return {"digest": blob.name.replace("-", ":"), "size": size}


class LmStudioStore:
    def __init__(self, home):
        self.home = home
        self.folder = home / "models"

    def add(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, path)
        return path

    def add_catalog_key(self, key, repository):
        user, repo = repository.split("/")
        source = {"type": "huggingface", "user": user, "repo": repo}
        dependency = {"type": "model", "purpose": "baseModel", "sources": [source]}
        folder = self.home / "hub/models" / key
        folder.mkdir(parents=True)
        (folder / "manifest.json").write_text(json.dumps({"dependencies": [dependency]}))


def _bytes(content):
    if hasattr(content, "read_bytes"):
        return content.read_bytes()
    return (content if isinstance(content, str) else json.dumps(content)).encode()
