# Ray's autoscaler on AWS. Workers are spot machines, added while trials wait and removed when idle.
#
#   pip wheel --no-deps -w dist .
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
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    # A study only starts once it has seen a node that fits.
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      # A role that may read and write the bucket.
      IamInstanceProfile: {Name: capsbench-worker}

file_mounts:
  ~/dist: dist
  ~/.ray/auth_token: ~/.ray/auth_token

# The image needs NVIDIA's driver, and Python 3.11 or later as python3.
setup_commands:
  - python3 -m venv ~/venv && ~/venv/bin/pip install --quiet boto3 ~/dist/capsbench-*.whl
  # Ray asks cloud metadata addresses unless this file exists. The launcher writes the head's.
  - test -e ~/ray_bootstrap_config.yaml || echo '{}' > ~/ray_bootstrap_config.yaml
  # The last setting lets the nodes fetch their role's credentials for the bucket.
  - >-
    echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 AWS_EC2_METADATA_DISABLED=false' > ~/ray.env
  - grep -q ray.env ~/.bashrc || echo '. ~/ray.env' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - >-
    . ~/ray.env && ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/ray.env && ray start --address=$RAY_HEAD_IP:6379
