# Ray's autoscaler on AWS. It adds spot machines while trials are waiting, and removes idle ones.
# This template has never been run. From the repository's root, with your own BUCKET:
#
#   pip install boto3
#   aws cloudformation deploy --template-file clusters/autoscaler/roles.yaml --stack-name capsbench \
#       --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=BUCKET
#   rm -rf dist && pip wheel --no-deps -w dist .
#   (umask 077; mkdir -p ~/.ray; [ -e ~/.ray/auth_token ] || openssl rand -hex 32 > ~/.ray/auth_token)
#   export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
#   ray up clusters/autoscaler/cluster.yaml
#   ray dashboard clusters/autoscaler/cluster.yaml &
#   capsbench run scarcity --address http://127.0.0.1:8265 --gpus 1 --wait 1200 \
#       --data ivus20=PATH_ON_THE_HEAD --out s3://BUCKET/runs
cluster_name: capsbench
max_workers: 8
idle_timeout_minutes: 5

provider: {type: aws, region: eu-central-1}
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver. Ray's default image has Ubuntu 18.04, which is too old.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # From roles.yaml. Ray's default role has no permission to start workers with a role.
      IamInstanceProfile: {Name: capsbench-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    # Keep one running, as a study starts only once it has seen a node with a GPU.
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: capsbench-worker}

file_mounts:
  ~/dist: dist
  ~/constraints.txt: constraints.txt
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  # Triton needs gcc and Python's headers. Retry, as a new machine may still be running apt itself.
  - >-
    for try in $(seq 60); do sudo apt-get update --quiet && break; sleep 5; done &&
    sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv python3-dev gcc
  # With the constraints, a worker that starts days later gets the same versions as the head.
  - >-
    python3 -m venv ~/venv &&
    ~/venv/bin/pip install --quiet --constraint ~/constraints.txt boto3 ~/dist/capsbench-*.whl
  # Reinstall, as a later `ray up` may bring changed code with the same version number.
  - ~/venv/bin/pip install --quiet --force-reinstall --no-deps ~/dist/capsbench-*.whl
  # Ray contacts cloud metadata addresses unless this file exists. On the head, `ray up` writes it.
  - test -e ~/ray_bootstrap_config.yaml || echo '{}' > ~/ray_bootstrap_config.yaml
  # The last setting lets the nodes fetch their role's credentials for the bucket.
  - >-
    echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 AWS_EC2_METADATA_DISABLED=false' > ~/ray.env
  - grep -q ray.env ~/.bashrc || echo '. ~/ray.env' >> ~/.bashrc
head_setup_commands: []

# A second `ray up` finds Ray already running, so stop it first. That is safe here, because no one
# else uses these machines.
head_start_ray_commands:
  - . ~/ray.env && ray stop
  - >-
    . ~/ray.env && ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/ray.env && ray stop
  - . ~/ray.env && ray start --address=$RAY_HEAD_IP:6379
