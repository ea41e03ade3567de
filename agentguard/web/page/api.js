// Asking the server. The token comes in the fragment, stays with this tab, and goes out only in a header.

export class Refusal extends Error {
  /** @param {{code: string, message: string, hint: string}} error */
  constructor({ code, message, hint }) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

/** Moves a token out of the address, and so out of the history. Returns whether there was one. */
export function takeToken() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return false;
  sessionStorage.setItem("token", token.replace(/[^\w-]/g, ""));
  fragment.delete("token");
  history.replaceState(null, "", `#${fragment}`);
  return true;
}

export const hasToken = () => Boolean(sessionStorage.getItem("token"));

/** @param {string} name @param {object} [question] @returns {Promise<any>} */
export async function ask(name, question = {}) {
  const headers = { "Authorization": `Bearer ${sessionStorage.getItem("token")}`, "Content-Type": "application/json" };
  const request = fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(question), credentials: "omit" });
  const response = await request.catch(() => {
    const hint = "start `agentguard review --web` again, and open the address that it prints.";
    throw new Refusal({ code: "gone", message: "the server does not answer", hint });
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const hint = "see the terminal in which it runs.";
  throw new Refusal(answer?.error ?? { code: "fault", message: `the server failed (${response.status})`, hint });
}
