#!/bin/bash
# kubernetes_check.sh /PATH/TO/kuberay/ray-operator/config/crd/bases/ray.io_rayjobs.yaml
#
# Has a real Kubernetes API server validate clusters/kuberay/rayjob.yaml, and the pods in it.
# No pod is started. Needs root, and python, openssl, etcd, kube-apiserver and kubectl on the PATH.
set -euo pipefail
definition=$(realpath "$1")
. "$(dirname "$0")/isolated.sh"
job=$repository/clusters/kuberay/rayjob.yaml
token=$(openssl rand -hex 16)

echo "$token,check,check,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --bind-address 127.0.0.1 --advertise-address 10.77.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.78.0.0/24 --token-auth-file tokens.csv \
    --service-account-issuer check --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key >server.log 2>&1 &

kubectl() {
    command kubectl --kubeconfig /dev/null --cache-dir cache --server https://127.0.0.1:6443 \
        --certificate-authority certificates/apiserver.crt --tls-server-name kubernetes \
        --token "$token" "$@"
}
accepts() { kubectl create --validate=strict --dry-run=server --filename - >>kubectl.log 2>&1; }

eventually kubectl create serviceaccount default
kubectl create --filename "$definition" >/dev/null
eventually kubectl get rayjobs

accepts <"$job" || fail "the job is refused" kubectl.log
! sed s/backoffLimit/backofLimit/ "$job" | accepts || fail "a misspelt key is accepted"

# The definition checks a pod's keys, but not such things as that each mount has a volume.
python - "$job" <<END | accepts || fail "a pod is refused" kubectl.log
import sys, yaml

cluster = yaml.safe_load(open(sys.argv[1]))["spec"]["rayClusterSpec"]
groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "check"}}
print(yaml.safe_dump_all(pod | group["template"] for group in groups))
END

echo "OK with $(kube-apiserver --version): the job and its pods are valid"
