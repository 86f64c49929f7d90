# The IAM roles of ray_cluster.yaml, as a CloudFormation stack. That file says how to deploy it.
# Ray's own role for the head may not pass a role on, so its workers could have none, and could not reach S3.
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles for the head and the workers of an attrisk Ray cluster

Parameters:
  Bucket:
    Type: String
    Description: The name of the bucket that holds the specs, data, models and run folders

Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource:
              Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}"
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource:
              Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}/*"

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: ["sts:AssumeRole"]}
      ManagedPolicyArns: [{Ref: BucketAccess}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: ["sts:AssumeRole"]}
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeImages
                  - ec2:RunInstances
                Resource: "*"
              - Effect: Allow    # to tag a new machine
                Action: ["ec2:CreateTags"]
                Resource: "*"
                Condition:
                  StringEquals:
                    ec2:CreateAction: RunInstances
              - Effect: Allow    # on this cluster's machines only
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
                Condition:
                  StringEquals:
                    aws:ResourceTag/ray-cluster-name: attrisk
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource:
                  Fn::GetAtt: [WorkerRole, Arn]
              - Effect: Allow    # to look up the machine image
                Action: ["ssm:GetParameters"]
                Resource:
                  Fn::Sub: "arn:${AWS::Partition}:ssm:*::parameter/aws/service/*"
              - Effect: Allow    # an account's first spot request makes this role
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition:
                  StringEquals:
                    iam:AWSServiceName: spot.amazonaws.com

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: attrisk-head, Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: attrisk-worker, Roles: [{Ref: WorkerRole}]}
