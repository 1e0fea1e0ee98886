kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "a:6443", token: abcdef.hunter2012345678, unsafeSkipCAVerification: true}
nodeRegistration:
  name: w1
  ignorePreflightErrors: [Swap]
  taints: [{key: a, value: b, effect: NoSchedule}]
  kubeletExtraArgs: [{name: node-labels, value: "a=b"}, {name: v, value: "2"}]
