// The values of secret knobs. They live only here and in their boxes; all that is stored or shown has a placeholder.

const HIDDEN = "**********"; // the server knows it too

/** @type {Map<string, string>} by placeholder */
const secrets = new Map();

/**
 * The placeholder for a secret. It is random, so it tells two secrets apart and nothing more.
 * @param {string} secret
 */
export function hidden(secret) {
  if (!secret) return secret;
  for (const [placeholder, known] of secrets) if (known === secret) return placeholder;
  const placeholder = HIDDEN + crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
  secrets.set(placeholder, secret);
  return placeholder;
}

/**
 * The secret behind a placeholder that this page made, or else the value itself.
 * @param {unknown} value
 */
export const revealed = (value) => (typeof value === "string" && secrets.get(value)) || value;

/**
 * Whether it stands for a secret that was typed elsewhere, or before a reload.
 * @param {unknown} value
 */
export const isLost = (value) => typeof value === "string" && value.startsWith(HIDDEN) && !secrets.has(value);

/**
 * The body of a request that needs the secrets themselves. One to the library must never be made so.
 * @param {unknown} payload
 */
export const withSecrets = (payload) =>
  JSON.stringify(payload, secrets.size ? (_, value) => revealed(value) : undefined);
