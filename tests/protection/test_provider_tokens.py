"""`JwtVerifier` takes the tokens of real providers, where needed with an opt-in."""

import json
import logging
import time

import pytest

from .signing import jwk, private_key, sign
from .sites import ISSUER, RESOURCE
from .test_jwt import encoded, verifier

ENTRA = "https://login.example/{tenantid}/v2.0"


def signed_as(algorithm):
    claims = {"iss": ISSUER, "aud": RESOURCE, "sub": "ada", "exp": time.time() + 600}
    text = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": algorithm}, claims))
    return f"{text}.{encoded(private_key('one', 'EdDSA').sign(text.encode()))}"


@pytest.mark.parametrize("in_key", [None, "EdDSA", "Ed25519"])
async def test_eddsa_is_verified_under_the_name_of_its_curve_too(in_key):
    verify = verifier(jwk("one", "EdDSA", alg=in_key))
    assert await verify(signed_as("Ed25519"))
    assert await verify(signed_as("EdDSA"))
    assert await verify(signed_as("Ed448")) is None
    assert await verifier(jwk("two", "EdDSA"))(signed_as("Ed25519")) is None


def of_tenant(tenant, **changes):
    return sign(**{"iss": ENTRA.replace("{tenantid}", tenant), "tid": tenant} | changes)


async def test_only_the_listed_tenants_are_accepted():
    verify = verifier(issuer=ENTRA, tenants=["acme"])
    assert (await verify(of_tenant("acme"))).issuer == "https://login.example/acme/v2.0"
    assert await verify(of_tenant("other")) is None
    assert await verify(of_tenant("other", tid="acme")) is None
    anybody = verifier(issuer=ENTRA, tenants=["*"])
    assert await anybody(of_tenant("other"))
    for tenant in ("{tenantid}", "a/b", ""):
        assert await anybody(of_tenant(tenant)) is None


async def test_one_tenants_key_signs_for_no_other():
    verify = verifier(jwk(issuer="https://login.example/acme/v2.0"), issuer=ENTRA, tenants=["*"])
    assert await verify(of_tenant("acme"))
    assert await verify(of_tenant("other")) is None


@pytest.mark.parametrize(
    "options",
    [{"issuer": ENTRA}, {"tenants": ["a"]}, {"issuer": ENTRA, "tenants": "a", "keys": None}],
)
def test_tenants_need_a_template_and_keys(options):
    with pytest.raises(ValueError, match="tenants"):
        verifier(**options)


async def test_a_token_without_an_audience_needs_an_opt_in_that_the_log_names(caplog):
    caplog.set_level(logging.INFO, "mcp_trio")
    token = sign(aud=None, client_id="job", token_use="access")
    assert await verifier(audience="job")(token) is None
    assert "audience_claim" in caplog.text
    assert await verifier(audience="job", audience_claim="client_id")(token)
    assert await verifier(audience="other", audience_claim="client_id")(token) is None


async def test_only_the_first_keys_of_a_huge_set_are_kept():
    keys = [jwk("two")] * 500
    assert await verifier(*keys[1:], jwk())(sign())
    assert await verifier(*keys, jwk())(sign()) is None
