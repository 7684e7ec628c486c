"""A model behind an OpenAI-compatible chat endpoint. The key goes to that address and nowhere else."""

import ipaddress
import itertools
import json
import os
import re
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from stella_cli.analysis.labels.propose import Answer
from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.data.sheets import tidy
from stella_cli.runtime.errors import InputError

KEY_VARIABLE = "STELLA_API_KEY"
_ROUTE = "/chat/completions"
_LONGEST_REPLY = 1_000_000
_LONGEST_REASONING = 500
_TIMEOUTS_S = (10, 300)  # to connect, and between bytes
_RETRY = Retry(
    total=5,
    connect=1,
    read=1,
    other=0,
    backoff_factor=1,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
)
_RESUME = "Then run the same command again; finished answers are kept."
_ADVICE = {
    401: f"Put a valid key in {KEY_VARIABLE}, or name its variable with --api-key-env.",
    403: "Check that the key may use this model.",
    404: "Check --model, and that --endpoint ends as the server expects, usually in /v1.",
    429: "Wait, or lower --parallel.",
}


class Endpoint:
    def __init__(
        self, url: str, model: str, taxonomy: Taxonomy, key_variable: str | None = None, parallel: int = 4
    ) -> None:
        self._key, self._address = _key_in(key_variable), _address(url)
        if self._key and self._address.scheme == "http" and not _is_this_machine(self._address):
            raise InputError(
                "An API key would cross the network unencrypted.", "Use https, tunnel to localhost, or unset the key."
            )
        self.name, self._taxonomy, self._parallel = model, taxonomy, parallel
        self._shown = self._address._replace(query="").geturl()
        examples = [
            f"{json.dumps(text, ensure_ascii=False)} is {own.name}."
            for own in taxonomy.classes
            for text in own.examples
        ]
        reply = 'Reply with JSON alone: {"reasoning": "one short sentence", "action": "the class"}'
        self._instructions = "\n".join([taxonomy.instructions(), *examples, reply])
        self._settings: dict[str, Any] = {"temperature": 0}
        self.identity: object = (self._shown, model, self._instructions)

    def answers(self, questions: list[str]) -> Generator[tuple[int, Answer], None, None]:
        with requests.Session() as session, ThreadPoolExecutor(self._parallel) as pool:
            session.trust_env = not _is_this_machine(self._address)  # a proxy would see a plain request's key
            session.mount(f"{self._address.scheme}://", HTTPAdapter(pool_maxsize=self._parallel, max_retries=_RETRY))
            waiting, running, failure = enumerate(questions), dict[Future[Answer], int](), None
            while True:
                for position, question in itertools.islice(waiting, 0 if failure else self._parallel - len(running)):
                    running[pool.submit(self._ask, session, question)] = position
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    position, failure = running.pop(future), failure or future.exception()
                    if not future.exception():  # what was paid for is kept, even after another request has failed
                        yield position, future.result()
            if failure:
                raise failure

    def _ask(self, session: requests.Session, question: str) -> Answer:
        messages = [{"role": "system", "content": self._instructions}, {"role": "user", "content": question}]
        settings = self._settings
        status, body = self._post(session, {"model": self.name, "messages": messages, **settings})
        if status == 400 and settings and "temperature" in body:  # reasoning models refuse to have it set
            self._settings = {}
            return self._ask(session, question)
        if status != 200:
            raise InputError(
                f"{self._shown} answered {status}: {self._safe(body)[:300]}",
                f"{_ADVICE.get(status, 'Check the server.')} {_RESUME}",
            )
        try:
            content = json.loads(body)["choices"][0]["message"]["content"] or ""
            label, reasoning = _parse(content, self._taxonomy)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{self._shown} did not answer with a chat completion: {self._safe(body)[:300]}", _ADVICE[404]
            ) from None
        return Answer(label, self._safe(reasoning)[:_LONGEST_REASONING])

    def _post(self, session: requests.Session, document: dict[str, Any]) -> tuple[int, str]:
        url, options = self._address.geturl(), {"allow_redirects": False, "stream": True, "timeout": _TIMEOUTS_S}
        try:
            with session.post(url, json=document, auth=self._authorise, **options) as response:  # type: ignore[arg-type]
                if response.is_redirect:
                    target = self._safe(response.headers["location"].partition("?")[0])[:200]
                    raise InputError(
                        f"{self._shown} redirects to {target}. Narrations and keys go only where you send them.",
                        "If you trust that address, give it as --endpoint.",
                    )
                body = bytearray()
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if len(body) > _LONGEST_REPLY:
                        raise InputError(f"{self._shown} sent a reply of over 1 MB.", _ADVICE[404])
                return response.status_code, body.decode(errors="replace")
        except requests.RequestException as error:
            # Its own text repeats the URL, whose query may be a secret.
            cause = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
            raise InputError(
                f"No answer from {self._shown} ({cause}).", f"Check --endpoint and the server. {_RESUME}"
            ) from None

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Given as `auth`, this also stops Requests from sending a password out of ~/.netrc."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _safe(self, text: str) -> str:
        """Servers quote a key that they reject."""
        for spelling in (self._key, self._key.replace("/", r"\/")) if self._key else ():
            text = text.replace(spelling, "[key]")
        return tidy(text).replace("\ufffd", "?")


def _key_in(variable: str | None) -> str:
    key = os.environ.get(variable or KEY_VARIABLE, "").strip()
    if variable and not key:  # not quoted, in case the key itself was given
        raise InputError("The variable that --api-key-env names is not set.", "Give its name, not the key itself.")
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError("The API key holds a space or a character that no key has.", "Copy it again.")
    return key


def _address(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if "@" in parts.netloc:
            raise InputError("--endpoint holds a user name or password.", f"Remove it; put a key in {KEY_VARIABLE}.")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE, fragment="")
    raise InputError("--endpoint is not an http or https address.", "Give one such as http://localhost:8000/v1.")


def _is_this_machine(address: SplitResult) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address.hostname or "").is_loopback
    return address.hostname == "localhost"


def _parse(reply: str, taxonomy: Taxonomy) -> tuple[str, str]:
    """The class and the reasoning: from the JSON that was asked for, or else from a bare class name."""
    reply = reply.rpartition("</think>")[2].strip()
    with suppress(ValueError, LookupError, AttributeError):
        said = {
            key.lower(): value for key, value in json.loads(reply[reply.index("{") : reply.rindex("}") + 1]).items()
        }
        label = taxonomy.find(str(said["action"]))
        return (label, str(said.get("reasoning") or "")) if label else ("", reply)
    label = taxonomy.find(reply.strip("*`\"'. ")) or taxonomy.find(reply.rpartition(":")[2].strip("*`\"'. "))
    return label or "", reply
