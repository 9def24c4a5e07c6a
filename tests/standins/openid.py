"""An OpenID provider that signs in whoever a test names, and can give the wrong answers that a real one does not."""

import base64
import hashlib
import secrets
import time
from urllib.parse import urlencode

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse
from joserfc import jwt
from joserfc.jwk import ECKey

SECRET = "the-client-secret"
SCOPES = ["openid", "profile", "email", "offline_access"]


class OpenID:
    """`people` has each subject's claims. `wrong` replaces claims of the ID token, or with None leaves that out."""

    def __init__(self):
        self.people, self.subject, self.wrong, self.is_down, self.refreshes = {}, "", {}, False, 0
        self.key = self.signing_key = ECKey.generate_key(parameters={"kid": "one"})
        self.url, self._grants, self.app = "", {}, FastAPI()
        self.app.get("/.well-known/openid-configuration")(self._metadata)
        self.app.get("/keys")(lambda: {"keys": [self.key.as_dict(private=False)]})
        self.app.get("/authorize")(self._authorize)
        self.app.post("/token")(self._token)
        self.app.get("/userinfo")(self._userinfo)

    def _metadata(self):
        paths = {"authorization_endpoint": "authorize", "token_endpoint": "token", "userinfo_endpoint": "userinfo"}
        addresses = {name: f"{self.url}/{path}" for name, path in {**paths, "jwks_uri": "keys"}.items()}
        offered = {"scopes_supported": SCOPES, "id_token_signing_alg_values_supported": ["ES256"]}
        return {"issuer": self.url, **addresses, **offered}

    def _grant(self, **facts):
        self._grants[secret := secrets.token_hex()] = facts
        return secret

    def _authorize(self, request: Request):
        asked = request.query_params
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert set(asked["scope"].split()) <= set(SCOPES)
        code = self._grant(sub=self.subject, nonce=asked["nonce"], challenge=asked["code_challenge"])
        answer = {"code": code} if self.subject in self.people else {"error": "access_denied"}
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode({**answer, 'state': asked['state']})}")

    async def _token(self, request: Request):
        if self.is_down:
            return JSONResponse({}, 503)
        assert request.headers["authorization"] == f"Basic {base64.b64encode(f'surecall:{SECRET}'.encode()).decode()}"
        form = await request.form()
        self.refreshes += "refresh_token" in form
        grant = self._grants.pop(form.get("code") or form["refresh_token"], {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if grant.get("sub") not in self.people or ("code" in form and grant["challenge"] != proof.decode().rstrip("=")):
            return JSONResponse({"error": "invalid_grant"}, 400)
        now = int(time.time())
        claims = {"iss": self.url, "aud": "surecall", "iat": now, "exp": now + 60, **grant, **(self.wrong or {})}
        signed = {"id_token": jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.signing_key)}
        tokens = {name: self._grant(sub=grant["sub"]) for name in ("access_token", "refresh_token")}
        return {"token_type": "Bearer", **tokens, **({} if self.wrong is None else signed)}

    def _userinfo(self, request: Request):
        subject = self._grants[request.headers["authorization"].removeprefix("Bearer ")]["sub"]
        return {"sub": subject, **self.people[subject]}
