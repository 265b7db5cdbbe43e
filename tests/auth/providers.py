"""Mocks of identity providers, each as strict as its maker's docs and error messages say."""

from urllib.parse import urlencode

import jwt

from .issuer import Issuer

TENANT = "11111111-2222-3333-4444-555555555555"


class Provider(Issuer):
    """An OpenID provider below a path, with one client, "app", and no registration."""

    path = ""
    differences = {}  # noqa: RUF012
    secret = None
    #: The MCP server that tokens are for, if `audience_of` finds them to be.
    resource = None

    @property
    def issuer(self):
        return self.url + self.path

    def audience_of(self, form):
        return form.get("resource")

    def gives_refresh_token(self, login):
        return "offline_access" in login.get("scope", "").split()

    def objection(self, form):
        return None

    def decide(self, exchange):
        self.clients.setdefault("app", {"client_secret": self.secret})
        if exchange.route == f"{self.path}/.well-known/openid-configuration":
            usual = {"issuer": self.issuer, "scopes_supported": ["openid", "offline_access"]}
            metadata = self._describe() | usual | {"registration_endpoint": None}
            del metadata["authorization_response_iss_parameter_supported"]
            metadata |= self.differences | self.metadata
            return 200, {name: value for name, value in metadata.items() if value is not None}
        if "/.well-known/" in exchange.route:
            return (404,)
        form, self.redirect = exchange.form, {"iss": None} | self.redirect
        if (error := self.objection(form)) and exchange.route == "/authorize":
            answer = urlencode(error | {"state": form["state"]})
            return 302, b"", {"location": f"{form['redirect_uri']}?{answer}"}
        if error:
            return 400, error
        earlier = self.codes.get(form.get("code")) or self.refresh.get(form.get("refresh_token"))
        exchange.form = form | {"resource": self.audience_of(earlier or form)}
        status, *rest = super().decide(exchange)
        exchange.form = form
        if status == 200 and earlier and not self.gives_refresh_token(earlier):
            del rest[0]["refresh_token"]
        return status, *rest


class Entra(Provider):
    path = "/organizations/v2.0"

    @property
    def alias(self):
        return f"{self.url}/{{tenantid}}/v2.0"

    @property
    def differences(self):
        return {"issuer": self.alias, "code_challenge_methods_supported": None}

    def audience_of(self, form):
        return self.resource

    def objection(self, form):
        if "resource" in form:
            text = "AADSTS901002: The 'resource' request parameter is not supported."
            return {"error": "invalid_request", "error_description": text}
        if form.get("prompt") == "consent":  # in a tenant where only administrators consent
            return {"error": "consent_required", "error_description": "AADSTS90094"}
        return None


class Auth0(Provider):
    def audience_of(self, form):
        return form.get("audience", "userinfo")


class Okta(Provider):
    path = "/oauth2/default"

    def verify(self, assertion):
        return jwt.decode(assertion, options={"verify_signature": False})["sub"] == "app"

    def objection(self, form):
        self.verify_assertion = self.verify
        if assertion := form.get("client_assertion"):
            claims = jwt.decode(assertion, options={"verify_signature": False})
            if claims["aud"] != f"{self.url}/token":
                text = "The audience claim for client_assertion must be the endpoint invoked"
                return {"error": "invalid_client", "error_description": text}
        return None

    def audience_of(self, form):
        return self.resource


class Cognito(Provider):
    path = "/eu-west-1_Example"
    differences = {"code_challenge_methods_supported": None, "scopes_supported": ["openid"]}  # noqa: RUF012

    def gives_refresh_token(self, login):
        return True

    def objection(self, form):
        return {"error": "invalid_scope"} if "offline_access" in form.get("scope", "") else None


class Google(Cognito):
    path = ""
    differences = {"scopes_supported": ["openid", "email", "profile"]}  # noqa: RUF012
    secret = "not-so-secret"

    def gives_refresh_token(self, login):
        return login.get("access_type") == "offline"


class Keycloak(Provider):
    """It registers clients, but only with the client scopes that a policy allows."""

    path = "/realms/acme"

    @property
    def differences(self):
        return {"registration_endpoint": f"{self.url}/register"}

    def audience_of(self, form):
        return self.resource

    def decide(self, exchange):
        if exchange.route == "/register" and "scope" in exchange.message:
            return 403, {"error": "insufficient_scope"}
        return super().decide(exchange)
