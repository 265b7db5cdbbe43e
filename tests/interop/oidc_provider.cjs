// Runs npm's oidc-provider for one resource: node oidc_provider.cjs MODULE RESOURCE PUBLIC_JWK
// All is as by default, development login pages included, but for the features that are turned on.
const { generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const { pathToFileURL } = require("node:url");

const [module_, resource, clientKey] = process.argv.slice(2);

const key = (...kind) => generateKeyPairSync(...kind).privateKey.export({ format: "jwk" });
const service = { grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };

import(pathToFileURL(module_)).then(({ default: Provider, errors }) => {
  const configuration = {
    jwks: { keys: [key("rsa", { modulusLength: 2048 }), key("ed25519")] },
    clients: [
      { ...service, client_id: "with-secret", client_secret: "a secret: 100%" },
      {
        ...service,
        client_id: "with-key",
        token_endpoint_auth_method: "private_key_jwt",
        jwks: { keys: [JSON.parse(clientKey)] },
      },
    ],
    features: {
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo(_context, indicator, client) {
          if (indicator !== resource) throw new errors.InvalidTarget();
          const alg = client.clientId === "with-secret" ? "RS256" : "Ed25519";
          return { scope: "read write", accessTokenFormat: "jwt", jwt: { sign: { alg } } };
        },
      },
    },
  };
  const server = createServer().listen(0, "127.0.0.1", () => {
    const provider = new Provider(`http://127.0.0.1:${server.address().port}`, configuration);
    server.on("request", provider.callback());
  });
});
