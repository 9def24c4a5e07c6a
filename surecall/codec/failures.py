"""Encoding the failures that are sent to Temporal."""

from temporalio.api.failure.v1 import Failure
from temporalio.converter import DefaultFailureConverter, DefaultFailureConverterWithEncodedAttributes, PayloadConverter
from temporalio.exceptions import ApplicationError

from surecall.protocol.errors import UNENCRYPTED, UnreadablePayload


def unreadable_behind(error: BaseException | None) -> UnreadablePayload | None:
    """Finds an `UnreadablePayload` in an exception.

    Temporal's SDK raises it directly, or as the cause of its own error.
    """
    return next((each for each in (error, error and error.__cause__) if isinstance(each, UnreadablePayload)), None)


class EncodedFailures(DefaultFailureConverterWithEncodedAttributes):
    """Moves messages and stack traces into a payload, which the codec encodes."""

    def to_failure(self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure) -> None:
        if unreadable := unreadable_behind(exception):  # not encoded, since other workers may lack this one's key
            failure.message, failure.application_failure_info.type = str(unreadable), UnreadablePayload.__name__
        elif isinstance(exception, ApplicationError) and exception.type == UNENCRYPTED:  # its reader has no key
            DefaultFailureConverter().to_failure(exception, payload_converter, failure)
            failure.stack_trace = ""
        else:
            super().to_failure(exception, payload_converter, failure)
