import ast
import json
from pathlib import Path

import fastlbp
from tests.cli.running import document
from tests.faults.processes import python

LAYERS = [
    "kernels",
    "captures",
    "datasets",
    "methods",
    "store",
    "matching",
    "evaluation",
    "report",
    "scores",
    "experiments",
    "gallery",
    "cli",
]
SHARED = ["errors", "threads", "arrays", "keywords", "resources"]  # below every layer


def imported_by(*arguments):
    done = python("-X", "importtime", "-m", "fastlbp", *arguments)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_slow():
    done, modules = imported_by("verify", "--help")
    assert "--method" in done.stdout and "click" in modules
    assert not modules & {"numba", "numpy", "cv2", "h5py"}


def test_a_second_demo_compiles_nothing():
    first = document("demo")
    done, modules = imported_by("demo", "--json")
    assert "Compiling" not in done.stderr
    assert json.loads(done.stdout)["results"] == first["results"] and first["results"][0]["eer"] > 0
    assert "eer_interval" not in first["results"][0]  # as the README shows it
    assert not modules & {"matplotlib", "sklearn", "h5py", "distributed", "scipy.stats"}


def test_imports_point_one_way():
    rank = dict.fromkeys(SHARED, -1) | {name: number for number, name in enumerate(LAYERS)}
    rank[""] = rank["cli"]  # only the commands may call the library through `import fastlbp`
    root, wrong, seen = Path(fastlbp.__file__).parent, [], 0
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())) if own in rank else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    package, target, *_ = [*name.split("."), ""]
                    if package == "fastlbp" and target != "__version__":
                        seen += 1
                        wrong += [f"{path.relative_to(root)} imports {name}"] * (rank.get(target, 99) > rank[own])
    assert seen and wrong == []
