"""Enterprise-managed authorization: sign-on token, ID-JAG, access token."""

import itertools

import jwt
import pytest
import trio
from cryptography.hazmat.primitives.asymmetric import ed25519

from mcp_trio import AuthError
from mcp_trio.auth import EnterpriseAuth
from mcp_trio.testing import cancel_sweep
from tests.network.helpers import echo, eventually

from .test_credentials import pem

TYPE = "urn:ietf:params:oauth:token-type:"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"


@pytest.fixture
async def idp(site, issuer, new_issuer):
    """An identity provider, whose grants the site's issuer takes once each."""
    idp, grants = await new_issuer(), {}
    idp.clients["sso"], issuer.clients["app"] = {"client_secret": "s1"}, {"client_secret": "s2"}
    idp.valid = {"signed-on"}

    async def exchange_tokens(exchange):
        form, issued = exchange.form, idp._secret()
        if not (idp._knows(exchange) and form["subject_token"] in idp.valid):
            error = {"error": "invalid_grant", "error_description": form["subject_token"]}
            return await exchange.respond(400, error)
        if form["requested_token_type"] == TYPE + "refresh_token":
            idp.valid.add(issued)
        else:
            grants[issued] = form
        reply = {"access_token": issued, "issued_token_type": form["requested_token_type"]}
        return await exchange.respond(200, reply | {"token_type": "N_A"} | idp.reply)

    async def redeem(exchange):
        grant = grants.pop(exchange.form["assertion"])
        assert issuer._knows(exchange)
        assert (exchange.form["grant_type"], grant["audience"]) == (JWT_BEARER, issuer.url)
        issuer.access[token := issuer._secret()] = grant
        await exchange.respond(200, {"access_token": token, "token_type": "Bearer"})

    idp.scripts["/token"], issuer.scripts["/token"] = exchange_tokens, redeem
    return idp


def enterprise(idp, **options):
    usual = {"subject_token": "signed-on", "client_secret": "s2", "idp_client_secret": "s1"}
    return EnterpriseAuth(
        "app", **{"idp_issuer": idp.url, "idp_client_id": "sso"} | usual | options
    )


async def test_each_token_comes_from_a_new_grant_and_a_current_sign_on(site, issuer, idp):
    numbers = itertools.count()

    async def subject_token():
        idp.valid = {token := f"signed-on-{next(numbers)}"}
        return token

    site.needs["tools/call"] = "write"
    async with site.open(enterprise(idp, subject_token=subject_token)) as client:
        await echo(client)
        issuer.access.clear()
        await echo(client)
    asked = [(form["subject_token"], form["scope"]) for form in idp.grants(EXCHANGE)]
    assert asked == [("signed-on-0", "read"), *((f"signed-on-{n}", "read write") for n in (1, 2))]
    seen_by_the_issuer = str([(e.form, e.headers) for e in issuer.log])
    assert "signed-on" not in seen_by_the_issuer
    assert "sso" not in [e.form.get("client_id") for e in issuer.log]


async def test_a_saml_assertion_is_exchanged_once_for_as_long_as_that_lasts(site, issuer, idp):
    async with site.open(enterprise(idp, subject_token_type="saml2")) as client:
        for forget in (False, True):
            idp.valid = {"signed-on"} if forget else idp.valid
            issuer.access.clear()
            await echo(client)
    kinds = [form["subject_token_type"].removeprefix(TYPE) for form in idp.grants(EXCHANGE)]
    assert kinds == ["saml2", *["refresh_token"] * 3, "saml2", "refresh_token"]


async def test_a_key_proves_the_client_to_the_provider(site, idp):
    key = ed25519.Ed25519PrivateKey.generate()
    idp.verify_assertion = lambda assertion: jwt.decode(
        assertion, key.public_key(), ["EdDSA"], audience=idp.url, issuer="sso"
    )
    auth = enterprise(idp, idp_client_secret=None, idp_private_key=pem(key))
    async with site.open(auth) as client:
        await echo(client)


async def test_a_denial_names_the_provider_and_hides_the_token(site, idp):
    with pytest.raises(AuthError, match=rf"{idp.url}/token gave no token: invalid_grant: \[secret"):
        async with site.open(enterprise(idp, subject_token="expired")):
            pass


async def test_a_token_of_another_type_is_never_passed_on(site, issuer, idp):
    idp.reply["issued_token_type"] = TYPE + "access_token"
    with pytest.raises(AuthError, match="gave no id-jag"):
        async with site.open(enterprise(idp)):
            pass
    assert not issuer.grants(JWT_BEARER)


async def test_cancelling_a_call_cancels_the_wait_for_a_sign_on(site, issuer, idp):
    waiting, ended, answers = trio.Event(), trio.Event(), ["signed-on"]

    async def subject_token():
        if answers:
            return answers.pop()
        waiting.set()
        try:
            await trio.sleep_forever()
        finally:
            ended.set()

    async with site.open(enterprise(idp, subject_token=subject_token)) as client:
        issuer.access.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(echo, client)
            await waiting.wait()
            nursery.cancel_scope.cancel()
        await ended.wait()
        answers.append("signed-on")
        await echo(client)


async def test_the_sweep_of_a_whole_exchange(site, idp):
    def is_idle():
        return site.is_idle() and idp.is_idle()

    async def connect():
        async with site.open(enterprise(idp), protocol="2026-07-28"):
            pass

    await connect()
    await eventually(is_idle)
    assert await cancel_sweep(connect, check=is_idle, settle=30, teardown_limit=10) > 30


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"idp_issuer": "http://idp.example"}, "https"),
        ({"subject_token": ""}, "may not be empty"),
        ({"subject_token": b"bytes"}, "a string or a function"),
        ({"subject_token_type": "jwt"}, "one of id_token"),
        ({"idp_private_key": "key.pem"}, "not both"),
        ({"idp_private_key": "key.pem", "idp_client_secret": None}, "idp_private_key is not"),
    ],
)
def test_unusable_settings_are_rejected_at_once(options, complaint):
    usual = {"subject_token": "t", "idp_issuer": "https://idp.example", "idp_client_id": "c"}
    with pytest.raises((TypeError, ValueError), match=complaint):
        EnterpriseAuth("app", **usual | {"idp_client_secret": "s"} | options)
