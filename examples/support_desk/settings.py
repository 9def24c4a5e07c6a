"""What the worker, the web service and the payment service must agree on."""

import hmac

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

AGENT = "support"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SUPPORT_")

    webhook_secret: str = Field(min_length=16, repr=False)
    webhook_url: str = "http://127.0.0.1:8000/payment-events"
    payments_url: str = "http://127.0.0.1:8001"

    def signature_of(self, body: bytes) -> str:
        return hmac.new(self.webhook_secret.encode(), body, "sha256").hexdigest()
