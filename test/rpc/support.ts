/** Writes the text, half-closes, and resolves to all that the agent says before it closes. */
export function exchange(path, text) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const received = [];
  let unsent = Buffer.from(text);
  const flush = (socket) => {
    if (!unsent) return;
    unsent = unsent.subarray(Math.max(socket.write(unsent), 0));
    if (unsent.length > 0) return;
    unsent = undefined;
    socket.shutdown();
  };
  const socket = {
    open: flush,
    drain: flush,
    data: (_, chunk) => received.push(Buffer.from(chunk)),
    close: () => resolve(Buffer.concat(received).toString()),
  };
  Bun.connect({ unix: path, socket }).catch(reject);
  return promise;
}

export function post(path, body, options) {
  return fetch("http://localhost/", { unix: `${path}.http`, method: "POST", body, ...options });
}

/** The two ways to hand an agent one message and read the text of its reply. */
export const SOCKETS = {
  lines: (path, message) => exchange(path, Buffer.concat([Buffer.from(message), Buffer.from("\n")])),
  http: async (path, message) => (await post(path, message)).text(),
};

/** `params` is JSON text, so that a test can write what JavaScript cannot. */
export function request(id, method, params = "{}") {
  return `{"jsonrpc":"2.0",${id === undefined ? "" : `"id":${id},`}"method":"${method}","params":${params}}`;
}
