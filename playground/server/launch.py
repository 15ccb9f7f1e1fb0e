"""Start the server, announce it, and stop it."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from functools import partial

import gradio as gr
from gradio.tunneling import CURRENT_TUNNELS
from tqdm import tqdm

from playground.checkpoints.hub import HubUnreachableError
from playground.engine.scheduler import SHARED
from playground.errors import PlaygroundError
from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.settings import Settings
from playground.server.access import Access
from playground.server.api.gradio_endpoint import add_generate_endpoint
from playground.server.app import in_front_of_gradio
from playground.server.gradio_fixes import quietly, slow_idle_polling, stop_idle_drawing, swap_layout
from playground.server.limits import STOPPING, ShutdownError
from playground.server.pool import Loading, ModelPool
from playground.ui.page import PageSetup, build_page, page_options

_UNSENT_BYTES = 2**15
_LAST_WORDS_SECONDS = 0.5  # for an open page to be told why its model did not load


class DefaultModel:
    """Loads the pool's default model while the page comes up, or `fallback` if the Hub is unreachable."""

    def __init__(self, pool: ModelPool, fallback: str | None) -> None:
        self._pool, self._fallback = pool, fallback
        self._loading: Loading | None = None

    def begin(self) -> None:
        """Start loading, and return once the quick checks have passed, so that a bad model fails early."""
        self._loading = loading = self._pool.start(self._pool.default, large_download=True)
        loading.checked.wait()
        try:
            if loading.finished.is_set():
                loading.result()
        except HubUnreachableError as error:
            self._fall_back(error)
            self.begin()

    def wait(self) -> None:
        """Block until the default model is loaded. If `begin` was not called, load it on this thread."""
        loading, self._loading = self._loading, None  # or the model could never be unloaded
        try:
            loading.result() if loading else self._pool.get(self._pool.default, large_download=True)
        except HubUnreachableError as error:
            self._fall_back(error)
            self.wait()

    def _fall_back(self, error: HubUnreachableError) -> None:
        if self._fallback is None:
            raise error
        pool = self._pool
        pool.default, self._fallback = self._fallback, None
        pool.default_note = f"{error} Meanwhile, this is the bundled {pool.default}."
        print(pool.default_note, file=sys.stderr)


def launch(pool: ModelPool, access: Access, initial: Settings | None = None, open_browser: bool = False) -> gr.Blocks:
    """Start the web page and the HTTP APIs in the background, and return the running Gradio app."""
    return quietly(partial(_launch, pool, access, initial, open_browser))


def _launch(pool: ModelPool, access: Access, initial: Settings | None, open_browser: bool) -> gr.Blocks:
    exposure, page = access.exposure, _page_of(pool, access, initial)
    rebuild_page = partial(swap_layout, page, partial(_page_of, pool, access, initial))
    slow_idle_polling(page)
    stop_idle_drawing()
    pool.hides_paths = not exposure.private
    # The engine lets go of the interpreter at every kernel call, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    try:
        page.launch(
            server_name=exposure.host,
            server_port=exposure.port,
            share=exposure.share,
            root_path=exposure.root_path,
            inline=False,  # its frame knows nothing of JupyterHub's proxy
            auth=access.accepts_login if access.page_needs_login else None,
            auth_message=None if access.login else "Give any name, and the API key as the password.",
            ssr_mode=False,  # with it, a Node proxy owns the port and hides our routes
            app_kwargs={"lifespan": in_front_of_gradio(page, pool, access, rebuild_page)},
            prevent_thread_lock=True,
            mcp_server=False,  # a Space may switch it on, and it would bypass the key
            run_history=False,
            enable_monitoring=False,
            quiet=True,
            **page_options(),
        )
    except OSError:
        place = f"{exposure.host}:{exposure.port}" if exposure.port else exposure.host
        raise PlaygroundError(
            f"Cannot listen on {place}; choose another --port, or a --host that is this computer's."
        ) from None
    _notice_stalls_soon(page)
    if open_browser:
        webbrowser.open(page.share_url or access.address_for_once(str(page.local_url)))
    return page


def _notice_stalls_soon(page: gr.Blocks) -> None:
    """Shrink the sockets' unsent-data buffer, so that a client that stops reading is noticed soon."""
    if option := getattr(socket, "TCP_NOTSENT_LOWAT", None):
        for listener in (each for server in page.server.servers for each in server.sockets):
            with suppress(OSError):
                listener.setsockopt(socket.IPPROTO_TCP, option, _UNSENT_BYTES)


def serve(pool: ModelPool, access: Access, initial: Settings | None, open_browser: bool, default: DefaultModel) -> None:
    """Serve until interrupted, or until the default model fails to load."""
    with pool.weights_lock:  # reading weights would take the interpreter from the page, which is to be up first
        default.begin()
        page = launch(pool, access, initial, open_browser and sys.stdout.isatty())
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(_exit_promptly, pool))
    address = f"LM Playground is running at {access.address(str(page.local_url))} (its API is described at /docs)"
    # On a line of its own, above the bar of a download.
    tqdm.write("\n".join([address, *exposure_notices(page, pool, access)]), file=sys.stderr)
    try:
        default.wait()
    except PlaygroundError:
        time.sleep(_LAST_WORDS_SECONDS)
        stop(page, pool)
        raise
    page.block_thread()


def exposure_notices(page: gr.Blocks, pool: ModelPool, access: Access) -> list[str]:
    """Start-up messages: where work is kept, the lessons, the share link, and what other people can do here."""
    lines = []
    if access.library:
        lines.append(f"Your work is kept in {access.library.folder}. Keep the address's token to yourself.")
    for lesson in pool.welcome.lessons:
        lacking = ", ".join(model for model in lesson.models if model not in pool.offered)
        lines.append(f"A lesson is at {page.share_url or page.local_url}#lesson={lesson.name}")
        if lacking:
            lines.append(f"It is written for {lacking}; offer that with --model, or its readers get another.")
    if page.share_url:
        lines.append(f"Public link, for up to a week: {page.share_url}")
    elif access.exposure.share:
        lines.append("No public link could be made, for the reason above. The local page works all the same.")
    if page.share_url or not access.exposure.is_local:
        who = "Whoever has the password" if access.page_needs_login else "Anyone who has the address"
        lines.append(
            f"{who} can run {', '.join(pool.offered)} on this computer, by the page or the API, "
            "but cannot load other models, read files or see anyone else's text."
        )
    return lines


def stop(page: gr.Blocks, pool: ModelPool) -> None:
    """Stop one server, and leave the rest of the process as it is."""
    for tunnel in CURRENT_TUNNELS:
        if tunnel.local_port == page.server_port:
            tunnel.kill()
    for job in SHARED.jobs:
        if job.limits is pool.limits:  # or Gradio would wait for their streams
            job.cancel(ShutdownError(STOPPING))
    page.close(verbose=False)


def _exit_promptly(pool: ModelPool, *_: object) -> None:
    """A signal handler that cancels all generations and exits at once. Browsers resend any unsaved work.

    Gradio would wait for every open connection, and Python takes seconds to unload PyTorch.
    """
    SHARED.cancel_all(timeout=0.7, error=ShutdownError(STOPPING))
    pool.stop_replicas()
    time.sleep(0.2)  # lets the streams send their ends
    for tunnel in CURRENT_TUNNELS:
        tunnel.kill()
    for worker in multiprocessing.active_children():
        worker.kill()
    sys.stdout.flush()
    os._exit(0)


def _page_of(pool: ModelPool, access: Access, initial: Settings | None) -> gr.Blocks:
    setup = PageSetup(
        title=pool.welcome.title,
        description=pool.welcome.description,
        starters=pool.welcome.starters,
        models=list(pool.offered),
        default_model=pool.default,
        any_model=pool.private,
        keeps_library=access.library is not None,
        hooks=list(pool.addons.hooks),
        soft_prompts=list(pool.addons.soft_prompts),
        most_cells=pool.limits.batch,
        initial=initial,
        watches_samplers=access.exposure.private and (bool(SAMPLER_FILES) or not pool.private),
    )
    with (page := build_page(setup)):
        add_generate_endpoint(pool)
    page.queue(max_size=pool.limits.queue, api_open=False)
    return page
