"""Putting the codec on a Temporal client, and refusing what that client cannot read."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

from temporalio import client, converter
from temporalio.api.common.v1 import Payload
from temporalio.service import ConnectConfig, ServiceClient

from surecall.codec.failures import EncodedFailures
from surecall.codec.loading import configured_codec
from surecall.protocol.errors import SurecallError, UnreadablePayload
from surecall.protocol.packing import CAME_UNENCODED, FORMAT, readable_data

_PAGE_SIZE = 8  # batches of history events, enough to include the record of a run's first step
_STOCK_FAILURES = (converter.DefaultFailureConverter, converter.DefaultFailureConverterWithEncodedAttributes)


def with_codec(temporal: client.Client) -> client.Client:
    """Returns a client on the same connection that encodes payloads and failures, with its own codec or
    `SURECALL_CODEC`.
    """
    if isinstance(temporal.data_converter.payload_codec, _CheckedCodec):
        return temporal
    config = temporal.config()
    config["plugins"] = [*config["plugins"], _CodecPlugin()]  # last, because another plugin may add a codec
    return client.Client(**config)


def codec_of(temporal: client.Client) -> converter.PayloadCodec | None:
    codec = with_codec(temporal).data_converter.payload_codec
    return None if codec == _CheckedCodec(None) else codec


def for_worker(temporal: client.Client) -> client.Client:
    """Adds the codec only if there is one, since it makes the SDK visit every payload.

    Otherwise `readable_data` checks a worker's reads.
    """
    if codec_of(temporal):
        return with_codec(temporal)
    config = temporal.config()
    config["plugins"] = [plugin for plugin in config["plugins"] if not isinstance(plugin, _CodecPlugin)]
    return client.Client(**config)


class _CodecPlugin(client.Plugin):
    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        given = config["data_converter"]
        own, named = given.payload_codec, configured_codec()
        if own and named and type(own).__qualname__ != type(named).__qualname__:
            raise SurecallError(
                f"the Temporal client has the codec {type(own).__name__}, but SURECALL_CODEC names "
                f"{type(named).__name__}: give every process the same one"
            )
        codec, failures = _CheckedCodec(own or named), given.failure_converter_class
        if codec.codec and failures in _STOCK_FAILURES:
            failures = EncodedFailures
        config["data_converter"] = dataclasses.replace(given, payload_codec=codec, failure_converter_class=failures)
        # A codec that needs a context cannot decode a step's record here.
        if not isinstance(codec.codec, converter.WithSerializationContext):
            config["interceptors"] = [*config["interceptors"], _ReadBeforeSending(codec)]
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)


@dataclasses.dataclass
class _CheckedCodec(converter.PayloadCodec, converter.WithSerializationContext):
    """Raises `UnreadablePayload` for what it cannot decode, also where there is no codec at all."""

    codec: converter.PayloadCodec | None

    def with_context(self, context: converter.SerializationContext) -> "_CheckedCodec":
        if isinstance(self.codec, converter.WithSerializationContext):
            return _CheckedCodec(self.codec.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self.codec.encode(payloads) if self.codec else list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            decoded = await self.codec.decode(payloads) if self.codec else list(payloads)
        except Exception as error:
            cause = str(error) if isinstance(error, SurecallError) else f"{type(error).__name__}: {error}"
            raise UnreadablePayload(f"SURECALL_CODEC cannot decode a run's data ({cause})") from None
        for payload in decoded:
            readable_data(payload)
        return [await self._marked(each) if each in payloads else each for each in decoded]

    async def _marked(self, payload: Payload) -> Payload:
        """A codec that only compresses may leave a small payload as it is, and that one is not marked."""
        if self.codec is None or FORMAT in payload.metadata or await self.codec.encode([payload]) == [payload]:
            return payload
        return Payload(metadata={**payload.metadata, CAME_UNENCODED: b""}, data=payload.data)


@dataclasses.dataclass
class _ReadBeforeSending(client.Interceptor):
    """Checks that a run is readable before anything is sent to it.

    Otherwise a client with no codec would put a plain decision in an encrypted history, and then fail while it
    counted.
    """

    codec: _CheckedCodec

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _Outbound(next, self.codec)


class _Outbound(client.OutboundInterceptor):
    def __init__(self, next: client.OutboundInterceptor, codec: _CheckedCodec) -> None:
        super().__init__(next)
        self._codec = codec

    async def signal_workflow(self, input: client.SignalWorkflowInput) -> None:
        await self._require_readable(input.id, input.run_id, input.rpc_timeout)
        await super().signal_workflow(input)

    async def start_workflow_update(self, input: client.StartWorkflowUpdateInput) -> client.WorkflowUpdateHandle[Any]:
        await self._require_readable(input.id, input.run_id, input.rpc_timeout)
        return await super().start_workflow_update(input)

    async def _require_readable(self, workflow_id: str, run_id: str | None, timeout: timedelta | None) -> None:
        events = self.fetch_workflow_history_events(
            client.FetchWorkflowHistoryEventsInput(
                id=workflow_id,
                run_id=run_id,
                page_size=_PAGE_SIZE,
                next_page_token=None,
                wait_new_event=False,
                event_filter_type=client.WorkflowHistoryEventFilterType.ALL_EVENT,
                skip_archival=True,
                rpc_metadata={},
                rpc_timeout=timeout,
            )
        )
        await events.fetch_next_page()
        for event in events.current_page or ():
            await self._codec.decode(event.workflow_execution_started_event_attributes.input.payloads)
            if result := event.marker_recorded_event_attributes.details.get("result"):
                await self._codec.decode(result.payloads)  # a client with no codec may have started an encrypted run
