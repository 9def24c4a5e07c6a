// A real OpenID provider on loopback. Its people are in a file that a test may change at any time.
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, redirect, people] = process.argv.slice(2);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{
    client_id: "surecall",
    client_secret: "the-client-secret",
    redirect_uris: [redirect],
    grant_types: ["authorization_code", "refresh_token"],
  }],
  claims: { profile: ["preferred_username"], groups: ["groups"] },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  findAccount(_, id) {
    const claims = JSON.parse(readFileSync(people))[id];
    return claims && { accountId: id, claims: () => ({ sub: id, ...claims }) };
  },
});

// Its own sign-in page would load a font from another host.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});

provider.listen(Number(port), "127.0.0.1");
