import socket
import subprocess
import sys

from huggingface_hub.constants import HF_HOME

from topcap import __version__
from topcap.cli import app
from topcap.commands import bench


def test_version_option_prints_version(cli):
    assert cli("--version").stdout == f"topcap {__version__}\n"


def test_index_and_caption_share_default_location(cli, sample_dataset, samples, tmp_path):
    env = {"TOPCAP_INDEX": "", "XDG_DATA_HOME": str(tmp_path / "data"), "HOME": str(tmp_path)}
    photo = samples / "motorcycle_right.png"
    assert "There is no index" in cli("info", status=1, env=env).stderr
    env["HF_HOME"] = HF_HOME
    assert "10 photos" in cli("index", sample_dataset, "--encoder", "mobilenet", env=env).stdout
    assert cli("caption", photo, env=env).stdout.startswith("A red motorcycle")
    assert cli("info", "--json", env=env).json[0]["photos"] == 10


def test_caption_continues_after_unreadable_photo(cli, sample_dataset, sample_index):
    (sample_dataset / "broken.jpg").write_text("junk")
    process = cli("caption", sample_dataset, "--index", sample_index, "--json", status=1)
    assert "broken.jpg" in process.stderr
    assert len(process.json) == 10
    for result in process.json:
        assert result["path"].endswith(result["neighbours"][0]["path"].rpartition("/")[2])
        assert result["caption"] in result["neighbours"][0]["captions"]
        assert 0 < result["confidence"] <= 1


def test_explain_prints_objects_neighbors_and_runners_up(cli, samples, coco_index):
    process = cli("caption", samples / "motorcycle_right.png", "--index", coco_index, "--explain")
    assert "motorcycle" in process.stdout.splitlines()[0]
    assert all(label in process.stdout for label in ("Objects:", "Neighbours:", "Runners-up:"))


def test_evaluate_prints_scores(cli, coco, coco_index):
    process = cli("evaluate", coco, "--index", coco_index, "--limit", 10, "--json")
    assert {"bleu1", "bleu4", "rouge_l", "cider", "intervals"} <= process.json[0].keys()
    assert "split:test" in process.json[0]["signature"]


def test_failed_model_download_is_reported(cli, sample_dataset, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}",
            "HF_HOME": str(tmp_path / "hub"),
            "TOPCAP_CACHE": str(tmp_path / "cache"),
        }
        process = cli("index", sample_dataset, "--index", tmp_path / "index", status=1, env=env)
    assert "Cannot download the model google/siglip" in process.stderr


def test_importing_the_cli_imports_no_engine_library():
    script = "import sys, topcap.cli; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "typer" in modules
    assert not modules & {"numpy", "openvino", "qdrant_edge"}


def test_captioning_imports_no_training_library(sample_index, samples):
    script = (
        "import sys, topcap, topcap.cli; topcap.Captioner(sys.argv[1]).caption(sys.argv[2]);"
        "topcap.Captioner(model='starter').caption(sys.argv[2]);"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    command = [sys.executable, "-c", script, sample_index, samples / "coffee.png"]
    imported_packages = set(subprocess.check_output(command, text=True).split())
    assert "openvino" in imported_packages
    assert not imported_packages & {
        "torch",
        "transformers",
        "sklearn",
        "scipy",
        "gensim",
        "nltk",
        "nncf",
    }


def test_verbs_gist_and_caption_print_verbs(cli, coco_index, data):
    assert cli("verbs", "person", "horse", "--index", coco_index).stdout.split()[0] == "ride"
    photo = data / "full-size" / "000000000785.jpg"
    assert cli("caption", photo, "--gist", "--index", coco_index).stdout.startswith("person ")
    assert len(cli("caption", photo, "--json", "--index", coco_index).json[0]["verbs"]) == 2


def test_caption_prints_the_sidecars_it_writes(cli, sample_dataset, sample_index):
    process = cli("caption", sample_dataset, "--format", "txt", "--index", sample_index)
    filename, caption = process.stdout.splitlines()[0].split("\t")
    assert (sample_dataset / filename).with_suffix(".txt").read_text() == f"{caption}\n"


def test_search_by_photo_prints_null_terminated_paths(cli, samples, sample_index):
    process = cli(
        "search", samples / "motorcycle_right.png", "--index", sample_index, "-0", "-n", 1
    )
    assert process.stdout == f"{sample_index.parent}/photos/motorcycle_left.png\0"


def test_shell_completion_lists_choices(cli):
    env = {
        "_TOPCAP_COMPLETE": "complete_bash",
        "COMP_WORDS": "topcap caption --format c",
        "COMP_CWORD": "3",
    }
    assert cli(env=env).stdout.split() == ["csv", "coco"]


def test_every_command_has_an_example():
    commands = [*app.registered_commands, *bench.app.registered_commands]
    assert all("Example: topcap " in command.callback.__doc__ for command in commands)
