/** Properties of the model API that a rule allows. */
export type ModelEndpoint = Readonly<{
  /** Its streams report usage only on request, so the gateway sets `stream_options.include_usage`. */
  askForUsage: boolean;
}>;
