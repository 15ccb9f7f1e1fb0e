"""A running server, and Chromium to use it with."""

import copy
import io
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from unittest.mock import patch
from xml.etree import ElementTree

import httpx
import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

from playground.checkpoints.spec import ModelSpec
from playground.cli import main
from playground.sampling.settings import BASIC, KNOBS
from playground.server.access import Access
from playground.server.exposure import Exposure
from playground.server.launch import launch
from playground.server.library.database import Library
from playground.server.pool import ModelPool

PROMPT = "Once upon a time,"
BALANCED = {"temperature": 0.8, "top_p": 0.95}

expect.set_options(timeout=20_000)
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_FEATURES_OFF = [
    # Even when headless, Chromium loads its own toolbar as web pages for each context, at more cost than our page.
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIOmniboxPopup,WebUIReloadButton",
    "SpareRendererForSitePerProcess",
    # Playwright's own choice, which a second --disable-features replaces.
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints",
    "PaintHolding,PreconnectToSearch,SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning",
]
_LEAN = ["--disable-gpu", "--disable-software-rasterizer", f"--disable-features={','.join(_FEATURES_OFF)}"]


class Server:
    def __init__(
        self, *models, private=True, share=False, limits=None, addons=None, initial=None, library=None, **access
    ):
        """It always listens on loopback. If not `private`, it behaves as on a Space.

        With a `library` folder it keeps work there, for a browser that opens `address`.
        """
        self._folder = library
        self.pool = ModelPool(
            [name if isinstance(name, ModelSpec) else ModelSpec(str(name), device="cpu") for name in models],
            private=private,
            limits=limits,
            addons=addons,
        )
        self._access, self._share, self._initial, self.port = access, share, initial, None
        self.start()

    def start(self):
        on_a_space = not (self.pool.private or self._share)
        exposure = replace(Exposure.of(None, self.port, self._share), space=on_a_space)
        self.access = Access(exposure, **self._access)
        if self._folder:
            library = self.access.library = Library(self._folder)
            library.open()
            self.access.token = library.token
        self._blocks = launch(self.pool, self.access, self._initial)
        self.url, self.port = self._blocks.local_url, self._blocks.server_port
        self.address = self.access.address(self.url)  # as the command prints it
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def stop(self):
        self._blocks.close(verbose=False)

    def move(self):
        """Restart on another port, which to a browser is another site. Open `address` to follow it."""
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.stop()
        self.start()


@contextmanager
def running(*models, **options):
    server = Server(*models, **options)
    try:
        yield server
    finally:
        server.stop()


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def promptly(expectation, *arguments):
    """Wait as long as `expect` does, in short turns. With a long timeout, Playwright looks only twice a second."""
    for _ in range(9):
        with suppress(AssertionError):
            return expectation(*arguments, timeout=2000)
    return expectation(*arguments, timeout=2000)


class Visitor:
    """One browser, with storage of its own."""

    def __init__(self, browser, url, prepare=lambda context: None, **options):
        self.context = browser.new_context(**{"viewport": {"width": 1360, "height": 950}} | options)
        prepare(self.context)
        self.errors = []
        self._open(url)

    def _open(self, url):
        self.page = self.context.new_page()
        self.page.set_default_timeout(20_000)
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(url)
        self.wait_for_model()

    def another_tab(self):
        tab = copy.copy(self)
        tab._open(self.page.url)
        return tab

    def wait_for_model(self):
        promptly(expect(self.page.locator("#picker .facts")).to_contain_text, "tokens")
        self.page.locator(".sheet:visible").first.wait_for()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).locator("visible=true").first

    def click(self, name):
        self.button(name).click()

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def control(self, name):
        holder = self.page.locator(f"#knob-{name}")
        if KNOBS[name].group != BASIC and not holder.is_visible():
            self.page.locator(".knob-group > button", has_text=KNOBS[name].group).click()
            self._wait_until_set_up(holder)
        return holder.locator("input:not([type=range]), textarea").first

    def _wait_until_set_up(self, part):
        """A frame after it first shows a group or a tab, Gradio writes the controls' starting values into them."""
        part.wait_for()
        for _ in range(2):
            self.page.evaluate("new Promise(requestAnimationFrame)")

    def set(self, **values):
        for name, value in values.items():
            control = self.control(name)
            control.set_checked(value) if isinstance(value, bool) else control.fill(str(value))

    @property
    def prompt(self):
        return self.page.locator("#prompt textarea")

    @property
    def story(self):
        return self.page.locator("#story-text textarea")

    @property
    def status(self):
        return self.page.locator("#write .status")

    @property
    def preset(self):
        return self.page.get_by_label("Preset", exact=True)

    def tokens(self, view="#write"):
        return self.page.locator(f"{view} .backdrop .token")

    def run(self, action="Generate", view="#write"):
        """Press a button, and wait for the run that it starts to end."""
        with self.page.expect_request(re.compile("/api/(write|compare|score)$")):
            self.click(action) if isinstance(action, str) else action()
        promptly(expect(self.page.locator(f"{view} .stop")).to_be_hidden)
        return self.text(view)

    def start_long_run(self, view="#write", **knobs):
        self.set(max_new_tokens=2048, ban_eos=True, **knobs)
        self.click("Generate")
        expect(self.page.locator(f"{view} .status")).to_contain_text(re.compile(r"tokens/s.*writing"))

    def text(self, view="#write"):
        return self.page.locator(f"{view} .backdrop").text_content()

    def type(self, text, at=None, box=None):
        """Key by key, at an offset or over a pair of them; by default at the end."""
        box = box or self.prompt
        span = at if isinstance(at, tuple) else (10**9 if at is None else at,) * 2
        box.evaluate("(box, span) => { box.focus(); box.setSelectionRange(...span) }", list(span))
        self.page.keyboard.type(text) if text else self.page.keyboard.press("Backspace")

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        self.page.locator(f"#{name.lower()} .sheet:visible").first.wait_for()

    def point_at(self, token):
        """The text box lies over the tokens, so the mouse goes to where one is."""
        token.scroll_into_view_if_needed()
        box = token.evaluate("span => span.getClientRects()[0].toJSON()")
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def select(self, place, view="#write"):
        """Click a token, and wait for its chart."""
        self.point_at(self.tokens(view).nth(place))
        self.page.mouse.down()
        self.page.mouse.up()
        expect(self.tokens(view).nth(place)).to_have_class(re.compile("selected"))
        expect(self.page.locator(f"{view} .why")).to_have_attribute("aria-busy", "false")
        expect(self.page.locator(f"{view} .candidate.chosen")).to_be_visible()

    def unfold(self, title):
        summary = self.page.locator("summary", has_text=title).locator("visible=true").first
        if not summary.evaluate("summary => summary.parentElement.open"):
            summary.click()

    def link(self):
        self.click("Copy link")
        return self.page.get_by_label("Link", exact=True).locator("visible=true").input_value()

    def code(self):
        self.click("Show code")
        return [
            self.page.get_by_label(name, exact=True).locator("visible=true").text_content()
            for name in ("Python", "Command line")
        ]

    def download(self, button):
        with self.page.expect_download() as download:
            self.click(button)
        return download.value.path().read_bytes()

    def upload(self, view, name, content):
        self.page.locator(f"{view} input[type=file]").first.set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": content}
        )

    def reload(self):
        self.page.reload()
        self.wait_for_model()

    def samples(self):
        return self.page.locator("#write .sample .token-text").all_text_contents()

    def leave(self):
        self.context.close()
        assert not self.errors


def printed_by(python, shell, models):
    """What the page's code prints in Python, and through a real shell's quoting. `models` saves loading them."""
    words = subprocess.run(
        ["sh", "-c", f"playground() {{ printf '%s\\0' \"$@\"; }}; {shell}"], capture_output=True, check=True
    )
    outputs = []
    for program in (lambda: exec(python, {}), lambda: main(words.stdout.decode().split("\0")[:-1])):
        with patch("playground.load", lambda name, **_: models.get(name)), redirect_stdout(io.StringIO()) as output:
            program()
        outputs.append(output.getvalue().removesuffix("\n").replace("\r", "␍"))
    return outputs


def assert_saves(visitor, chart):
    """Both files are whole pictures in 16:9 that need nothing of the page. Returns the SVG's root."""
    source = visitor.download(f"Save {chart} as SVG")
    png = Image.open(io.BytesIO(visitor.download(f"Save {chart} as PNG")))
    assert png.size == (1920, 1080)
    assert len(png.convert("RGB").getcolors(10**6)) > 20
    assert b"var(" not in source
    return ElementTree.fromstring(source)


def log_in(browser, url, user, password):
    """Passes once the page works behind the login."""
    with browser.new_page() as page:
        page.goto(url)
        page.get_by_label("username").fill(user)
        page.get_by_label("password").fill(password)
        page.get_by_role("button", name="Login").click()
        expect(page.locator("#write .candidate").first).to_be_visible()


@pytest.fixture(scope="session")
def browser():
    installed = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=installed, args=_QUIET + _LEAN)
        except Error as error:
            pytest.skip(f"no browser: {error}")
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    visitors = []

    def open_page(url, **options):
        visitors.append(Visitor(browser, url, **options))
        return visitors[-1]

    yield open_page
    for visitor in visitors:
        visitor.leave()


@pytest.fixture(scope="session")
def tiny_server(bpe_folder, byte_folder):
    with running(bpe_folder, byte_folder) as server:
        yield server


@pytest.fixture(scope="session")
def chat_server(chat_folder, byte_folder):
    with running(chat_folder, byte_folder) as server:
        yield server


@pytest.fixture(scope="session")
def tales_server():
    with running("tales-byte", "pythia-70m") as server:
        yield server


@pytest.fixture(scope="session")
def tales(tales_server):
    return tales_server.pool.get("tales-byte")


@pytest.fixture
def visitor(visit, tales_server):
    """On the bundled model, set for short seeded runs."""
    visitor = visit(tales_server.url)
    visitor.set(seed=1, max_new_tokens=30)
    return visitor


@pytest.fixture(scope="module")
def module_visitor(browser, tales_server):
    visitor = Visitor(browser, tales_server.url)
    yield visitor
    visitor.leave()


@pytest.fixture
def shared_visitor(module_visitor):
    """Like `visitor`, on one page for a whole module. Its library keeps what earlier tests left there."""
    page = module_visitor.page
    page.set_viewport_size({"width": 1360, "height": 950})
    reset = """async (knobs) => {
        const { thePanel, thePicker, theShell } = await import("/playground/static/shared/views.js");
        (await theShell()).showTab("write");
        (await thePicker()).set("tales-byte");
        (await thePanel()).setAll(knobs);
    }"""
    page.evaluate(reset, BALANCED | {"seed": "1", "max_new_tokens": 30})
    page.locator("#write .starters button").nth(1).click()
    expect(module_visitor.prompt).to_have_value(PROMPT)
    expect(page.locator("#write .why h2")).to_contain_text("What comes next?entropy")
    yield module_visitor
    errors, module_visitor.errors[:] = list(module_visitor.errors), []
    assert not errors
