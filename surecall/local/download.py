"""Downloads a Hugging Face model's weights and tokenizer: `download.py ORG/NAME FOLDER`.

It is a program because a thread that downloads cannot be interrupted. It does not use `snapshot_download`, which
starts an interrupted file again from its first byte. `http_get` resumes, but is not exported.
"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_url, list_repo_tree
from huggingface_hub.file_download import http_get
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

WANTED = (".safetensors", ".json", ".txt", ".model", ".jinja")


def download(repository: str, folder: Path) -> None:
    entries = list_repo_tree(repository)
    files = [file for file in entries if isinstance(file, RepoFile) and Path(file.path).suffix in WANTED]
    if not any(file.path.endswith(".safetensors") for file in files):
        raise ValueError("it has no safetensors weights")
    print(f"The whole model is {sum(file.size for file in files) // 1_000_000:,} MB.", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        target = folder / Path(file.path).name
        if target.exists() and target.stat().st_size == file.size:
            continue
        partial = target.with_name(f"{target.name}.{file.blob_id}.part")  # a new version does not continue an old one
        with partial.open("ab") as output:
            url = hf_hub_url(repository, file.path)
            http_get(url, output, resume_size=output.tell(), headers=build_hf_headers(), expected_size=file.size)
        partial.replace(target)


if __name__ == "__main__":
    try:
        download(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        sys.exit(" ".join(str(error).split())[:300])
