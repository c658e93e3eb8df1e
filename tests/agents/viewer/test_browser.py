"""The control page in headless Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from playwright.sync_api import expect, sync_playwright

from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.control_page import ControlPage
from gnrl_agents.viewer.server import open_server

CHROMIUM_PATH = shutil.which("chromium")
CHROMIUM_FLAGS = [
    *("--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--enable-unsafe-swiftshader"),
]
TIMEOUT_MS = 180_000
MARKUP_NAME = "<b id=markup>*x*</b>"
ROBOT = """
<mujoco><option gravity="0 0 0"/><worldbody><body name="&lt;b id=markup>*x*&lt;/b>">
  <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
  <geom type="box" size=".1 .1 .1"/>
</body></worldbody><actuator><motor joint="y" ctrlrange="-1 1"/></actuator></mujoco>
"""


def compute_reward(frames, action, params, time):
    return params[MARKUP_NAME] - 1e-6 * action[:, 0].square()


def get_input(page, label):
    """viser does not associate a text input with its label."""
    return page.locator(f"//label[.='{label}']/following::input[not(@type='hidden')]").first


def step_page(page, expected_status):
    page.get_by_role("button", name="Step").dispatch_event("click")
    expect(get_input(page, "Status")).to_have_value(expected_status, timeout=TIMEOUT_MS)


@pytest.mark.skipif(CHROMIUM_PATH is None, reason="chromium is not on PATH")
def test_slider_and_push_work_offline(make_controlled_env, tmp_path):
    path = tmp_path / "box.xml"
    path.write_text(ROBOT)
    agent, env = make_controlled_env(path, reward=compute_reward, params={MARKUP_NAME: 1.0})
    stop = Event()
    external_urls = []

    def block_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with (
        open_server("127.0.0.1", 0) as server,
        ThreadPoolExecutor(1) as pool,
        sync_playwright() as playwright,
    ):
        control_page = ControlPage(server, ControlLoop(agent, env))
        control_page.paused.value = True
        # Shadows and the environment map take most of the time of software rendering.
        server.scene.configure_default_lights(cast_shadow=False)
        server.scene.configure_environment_map(None)
        start_velocity = env.data.qvel[0]
        playback = pool.submit(control_page.run, stop)
        try:
            browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)
            page = browser.new_page(viewport={"width": 640, "height": 300})
            page.set_default_timeout(TIMEOUT_MS)
            url = f"http://127.0.0.1:{server.get_port()}"
            page.route(re.compile(f"^(?!{re.escape(url)}/)"), block_request)
            page.goto(url)
            slider = page.get_by_role("slider").first
            slider.press("End")
            page.get_by_role("button", name="+X").dispatch_event("click")
            for status in ("t = 0.04 s", "t = 0.08 s", "t = 0.12 s"):
                step_page(page, status)
            expect(get_input(page, "Reward")).to_have_value("2.000", timeout=TIMEOUT_MS)
            assert page.get_by_text(MARKUP_NAME, exact=True).count() == 1
            assert get_input(page, "Body").input_value() == f"1: {MARKUP_NAME}"
            assert page.locator("#markup").count() == 0
            browser.close()
        finally:
            stop.set()
            playback.result()
    assert env.data.qvel[0] - start_velocity > 0.9
    assert external_urls == []
