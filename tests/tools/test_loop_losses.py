"""What a profile or a correction changes in a loop's requests is reported."""

import pytest

from deltawire import Upstream
from deltawire.tools import Media, Toolbox, ToolLoop
from tests.support.harness import calls, question, says
from tests.support.loopback import Loopback, Reply, json_reply


def screenshot():
    return Media("image", data=b"\x89PNG", media_type="image/png")


def text_only(request):
    if b"image_url" in request.body:
        return json_reply({"error": {"message": "image input is not supported"}}, 500)
    turns = sum(message["role"] == "tool" for message in request.json["messages"])
    return Reply(calls("chat", "screenshot", {}) if turns < 2 else says("chat", "Done."))


@pytest.mark.parametrize("profile", [None, {"images": False}])
def test_each_image_that_the_model_never_saw_is_one_loss(profile):
    box = Toolbox()
    box.add(screenshot, {"type": "object"}, read_only=True)
    with Loopback(text_only) as server:
        loop = ToolLoop(box, Upstream(server.url, "chat", profile=profile))
        transcript = loop.run(question("chat"), scope="one")
    assert transcript.text == "Done."
    assert (
        len([loss for loss in transcript.losses if "image" in loss.detail and loss.path != "$"])
        == 2
    )
    assert ("corrected" in [loss.code for loss in transcript.losses]) == (profile is None)
