"""`warrenmq server`: reads the settings and the cookie, and then loads the rest."""

import os
import threading

from warrenmq.cli.start_options import StartOptions
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError
from warrenmq.server.links.cookie import CookieError, find_cookie, stretched


def run_server(options: Options, start: StartOptions) -> None:
    config = load_config(options, os.environ)
    # The cookie and peer discovery look there too.
    os.environ.update(config.variables)
    try:
        cookie = find_cookie(start.cookie_file)
    except CookieError as error:
        raise NodeError(str(error)) from error
    # It needs no GIL, so it costs no time beside the imports.
    stretching = threading.Thread(target=stretched, args=[cookie.secret])
    stretching.start()
    from warrenmq.cli.serving import serve

    stretching.join()
    serve(config, cookie, start)
