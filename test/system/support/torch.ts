/** With these variables, making a Gloo group fails. */
export const NO_GLOO = { GLOO_DEVICE_TRANSPORT: "none" };

export const NOTICE = "muster: torch.distributed runs on muster, in Gloo's place\n";
