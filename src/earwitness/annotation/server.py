"""One language model on an OpenAI-compatible server. The only code in earwitness that sends data anywhere."""

import base64
import io
import os
import wave
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from earwitness.annotation.replies import UnusableReply
from earwitness.errors import EarwitnessError, UsageError, needs_extra

KEY_VARIABLE = "OPENAI_API_KEY"
SAMPLE_RATE = 16_000
RETRIES = 3
MOST_REPLY_TOKENS = 4096


class TooLong(UnusableReply):
    """The question or its answer did not fit the model."""


class Server:
    def __init__(self, url: str, model: str, timeout_seconds: float) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UsageError("--llm takes an address such as http://localhost:8080/v1")
        with needs_extra("llm", "drafting with a language model"):
            import openai
        self.model, self._timeout_seconds = model, timeout_seconds
        self._name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        # Local servers need no key, but the client insists on one.
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=timeout_seconds, max_retries=RETRIES
        )

    def ask(self, messages: list[Any], schema: dict[str, Any]) -> str:
        import openai

        try:
            completion = self._client.chat.completions.create(
                model=self.model,
                messages=messages,
                max_completion_tokens=MOST_REPLY_TOKENS,
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "draft", "strict": True, "schema": schema},
                },
            )
            choice = completion.choices[0]
            text = choice.message.content
        except openai.APIStatusError as error:
            if error.status_code in (400, 413) and "context" in error.message.lower():
                raise TooLong("the question does not fit the model's context") from error
            raise self._failure(
                self._refusal(error, with_audio=not isinstance(messages[1]["content"], str))
            ) from error
        except openai.APITimeoutError as error:
            raise self._failure(f"no reply within {self._timeout_seconds:g} s: raise --timeout") from error
        except openai.APIConnectionError as error:
            raise self._failure(f"cannot connect: {error.__cause__ or error}") from error
        except (openai.OpenAIError, ValueError, AttributeError, TypeError, IndexError) as error:
            raise self._failure(
                "its answer is not a chat completion: does the address end in /v1?"
            ) from error
        if choice.finish_reason == "length":
            raise TooLong("the reply was cut off")
        return text or ""

    def _refusal(self, error: Any, with_audio: bool) -> str:
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.message)
        hints = {
            401: f"set {KEY_VARIABLE} to a valid key",
            404: "check --model, and that the address ends in /v1",
            429: f"still limited after {RETRIES} retries",
        }
        hint = hints.get(error.status_code, "the model may not take audio" if with_audio else "")
        said = said.replace(self._key, "[key]") if self._key else said
        return f"status {error.status_code}: {said[:200]}" + (f" ({hint})" if hint else "")

    def _failure(self, cause: str) -> EarwitnessError:
        cause = cause.replace(self._key, "[key]") if len(self._key) > 8 else cause
        return EarwitnessError(f"{self._name}: {' '.join(cause.split())}")


def audio_part(samples: np.ndarray) -> dict[str, Any]:
    """Mono samples at SAMPLE_RATE as a part of a message."""
    with wave.open(content := io.BytesIO(), "wb") as wav:
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        wav.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return {
        "type": "input_audio",
        "input_audio": {"data": base64.b64encode(content.getvalue()).decode(), "format": "wav"},
    }
