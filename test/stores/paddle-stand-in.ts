/** A stand-in for Paddle's own HTTP store: HTTP/1.0, two segments or no answer, and a DELETE that removes nothing. */
export function paddleStandIn(port = 0) {
  const values = new Map();
  const requests = [];
  function answer(socket, status, body = "") {
    socket.end(
      `HTTP/1.0 ${status} X\r\nServer: SimpleHTTP/0.6\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`,
    );
  }
  const listener = Bun.listen({
    hostname: "127.0.0.1",
    port,
    socket: {
      data(socket, chunk) {
        socket.data = Buffer.concat([socket.data ?? Buffer.alloc(0), chunk]);
        const end = socket.data.indexOf("\r\n\r\n");
        const head = socket.data.toString("latin1", 0, end);
        const body = socket.data.subarray(end + 4);
        if (end < 0 || body.length < Number(/content-length: (\d+)/i.exec(head)?.[1] ?? 0)) return;
        const [method, path] = head.split(" ");
        requests.push({ method, path });
        if (path.split("/").length !== 3) return void socket.end();
        if (method === "PUT") values.set(path, body.toString());
        if (method === "GET") answer(socket, values.has(path) ? 200 : 404, values.get(path));
        else answer(socket, 200);
      },
    },
  });
  return { port: listener.port, requests, stop: () => listener.stop(true) };
}
