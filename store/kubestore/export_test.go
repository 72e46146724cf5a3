package kubestore

// AccountDir is where a pod finds its service account.
var AccountDir = &accountDir
