// Getting in. The token stays in memory, and is neither sent nor stored: a stranger could take the port while the
// daemon is down. What is sent, and kept for a reload or a new tab, is a key that dies with its daemon.
// At a public address the token is kept, since a link from a phone has none and nobody is there to fetch it again.

import { Cell } from "./ui.js";

/** "connecting", "online", "offline", or "locked" when we have no token that the listener knows. */
export const link = new Cell("connecting");

const isPublic = location.protocol === "https:";
let token = isPublic ? localStorage.getItem("token") : null;
let greeting = null;

export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  [token, greeting] = [given, null];
  if (isPublic) localStorage.setItem("token", given);
  history.replaceState(null, "", "/");
}

/** The header that lets a request in, once the listener has proved to be the daemon. */
export async function authorization() {
  try {
    return await (greeting ??= greet());
  } catch (error) {
    lose(error instanceof Locked ? "locked" : "offline");
    throw error;
  }
}

export function lose(state = "offline") {
  greeting = null;
  link.set(state);
}

class Locked extends Error {}
const bearer = (key) => ({ Authorization: `Bearer ${key}` });

async function greet() {
  token ??= await tokenAfterReload();
  const challenge = crypto.randomUUID();
  const { boot, proof } = await (await fetch(`/hello?challenge=${challenge}`)).json();
  if (proof !== (await sign(`proof ${boot} ${challenge}`))) throw new Locked();
  const key = await sign(`key ${boot}`);
  localStorage.setItem("key", key);
  link.set("online");
  return bearer(key);
}

async function tokenAfterReload() {
  const key = localStorage.getItem("key");
  const response = key && (await fetch("/v1/console", { method: "PUT", headers: bearer(key) }));
  if (response?.ok) return (await response.json()).url.split("#token=")[1];
  throw new Locked();
}

async function sign(text) {
  const bytes = (string) => new TextEncoder().encode(string);
  const key = await crypto.subtle.importKey("raw", bytes(token), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(text)));
  return Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
