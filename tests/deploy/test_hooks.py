"""What the pre-stop hook decides, also when Kubernetes gives no answer."""

import runpy
from pathlib import Path
from urllib.error import HTTPError, URLError

import pytest

HOOKS = Path(__file__).parents[2] / "deploy" / "helm" / "warrenmq" / "files" / "hooks.py"
RESTART = ["await_online_quorum_plus_one", "await_online_synchronized_mirror", "drain"]


@pytest.fixture
def stop(monkeypatch, tmp_path):
    """Gives the verbs that the hook runs in a pod, and its complaint."""
    (tmp_path / "namespace").write_text("mq")

    def run(ordinal, scale, failing=()):
        verbs = []

        def read_object(_):
            if isinstance(scale, Exception):
                raise scale
            return {"spec": scale}

        def warrenctl(_, verb):
            verbs.append(verb)
            return verb not in failing

        monkeypatch.setenv("POD_NAME", f"mq-warrenmq-{ordinal}")
        hook = runpy.run_path(str(HOOKS))["prepare_to_stop"]
        hook.__globals__.update(
            SERVICE_ACCOUNT=tmp_path,
            read_object=read_object,
            warrenctl=warrenctl,
            is_running=lambda: True,
        )
        try:
            hook("mq-warrenmq", "300")
        except SystemExit as ending:
            return verbs, ending.code or None
        return verbs, None

    return run


@pytest.mark.parametrize(
    ("ordinal", "scale", "verbs"),
    [
        (2, {"replicas": 3}, RESTART),
        (3, {"replicas": 3}, ["decommission"]),
        (10, {"replicas": 9}, ["decommission"]),
        (1, {"replicas": 2}, ["drain"]),
        # The API server leaves a 0 out.
        (2, {}, []),
        (4, HTTPError("", 404, "Not Found", None, None), []),
        (4, HTTPError("", 503, "Service Unavailable", None, None), RESTART),
        (4, URLError("timed out"), RESTART),
    ],
)
def test_a_pod_leaves_only_when_the_stateful_set_has_no_place_for_it(stop, ordinal, scale, verbs):
    assert stop(ordinal, scale) == (verbs, None)


def test_a_node_that_cannot_be_spared_still_drains_and_says_so(stop):
    verbs, complaint = stop(0, {"replicas": 3}, failing=RESTART[:1])
    assert verbs[-1] == "drain"
    assert "may have to wait" in complaint


def test_a_node_that_cannot_leave_says_so(stop):
    assert "still a member" in stop(3, {"replicas": 3}, failing=["decommission"])[1]
