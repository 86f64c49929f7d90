# An autoscaling Ray cluster on AWS for `attrisk submit`. See docs/clusters.md.
# It is tested with Ray's own launcher against a mock of AWS. It has not been started on AWS.
#
#   aws cloudformation deploy --stack-name attrisk --template-file jobs/aws/roles.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=your-bucket
#   pip install boto3 build
#   python -m build --wheel && cp constraints.txt dist/
#   ray up ray_cluster.yaml
#   ray dashboard ray_cluster.yaml    # an SSH tunnel to http://127.0.0.1:8265
cluster_name: attrisk    # jobs/aws/roles.yaml has this name too
auth_mode: token    # `ray up` gives the nodes the token in ~/.ray/auth_token, and makes one if need be
max_workers: 20
upscaling_speed: 1.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false    # a stopped node's disk would keep whatever Ray spilled to it

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_REGION=us-east-1
    - --env RAY_USAGE_STATS_ENABLED=0

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}    # it reads the table and drives the audit, and takes no work units
    node_config:
      InstanceType: m7i.2xlarge
      # AWS's current Ubuntu 24.04 with Docker, in any region. Ray's default is Ubuntu 18.04.
      ImageId: &image
        resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: attrisk-head}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}    # the table's columns are staged here
  worker:
    min_workers: 0
    max_workers: 20
    resources: {}
    node_config:
      InstanceType: m7i.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: attrisk-worker}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:    # started only for a model whose `resources` ask for GPUs
    min_workers: 0
    max_workers: 2
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: attrisk-worker}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}

file_mounts:
  ~/attrisk: ./dist

# Edit constraints.txt to the versions that your models were saved with, and add their libraries here,
# such as torch.
setup_commands:
  - pip install --constraint ~/attrisk/constraints.txt ~/attrisk/attrisk-*.whl
head_setup_commands:
  - pip install boto3    # for the autoscaler; a copy that the image has is kept
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
