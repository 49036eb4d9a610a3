AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Background jobs and scheduled tasks, run by Stoker.

# After changing App(queues=[...]), run `stoker template`. It keeps your own resources and edits.
# `stoker doctor` checks this file against the app.

Parameters:
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to tell of alarms. It must confirm the subscription.
  InvocationsPerHourAlarm:
    Type: Number
    Default: 250000
    MinValue: 1
    Description: More worker invocations than this in an hour count as a runaway.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets to run the functions in, separated by commas.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: The functions' security groups in those subnets, separated by commas.

Conditions:
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  InVpc: !Or
    - !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
    - !Not [!Equals [!Join ["", !Ref SecurityGroupIds], ""]]

Globals:
  Function:
    # No such folder, so an unbuilt function cannot be uploaded, without its dependencies and with
    # whatever lies beside its code. `sam build` uses functions/Makefile.
    CodeUri: run-sam-build-first
    Runtime: python3.13
    Architectures: [x86_64] # Or arm64: the build follows this line.
    MemorySize: 512
    # Lambda would end a chain of jobs after about 16 hops. App(max_depth=...) is the limit instead.
    RecursiveLoop: Allow
    LoggingConfig:
      LogGroup: !Ref Logs
    VpcConfig: !If
      - InVpc
      - { SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds }
      - !Ref AWS::NoValue
    Environment:
      Variables:
        STOKER_STACK: !Ref AWS::StackName
        STOKER_BUCKET: !Ref Payloads
        # `sam local invoke` takes its value from sam-local.json, but only if it is declared here.
        AWS_ENDPOINT_URL: !Ref AWS::NoValue

Resources:
  # Functions

  Worker:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: makefile, ContextPath: functions, WorkingDirectory: . }
    Properties:
      Handler: functions.worker.handler
      Timeout: 120
      Role: !GetAtt WorkerRole.Arn
      Events:
        High:
          Type: SQS
          Properties:
            Queue: !GetAtt HighQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 20 }
        Default:
          Type: SQS
          Properties:
            Queue: !GetAtt DefaultQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 20 }
        Orders:
          Type: SQS
          Properties:
            Queue: !GetAtt OrdersQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 10 }

  LongWorker:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: makefile, ContextPath: functions, WorkingDirectory: . }
    Properties:
      Handler: functions.worker.handler
      Timeout: 900
      Role: !GetAtt WorkerRole.Arn
      Events:
        Long:
          Type: SQS
          Properties:
            Queue: !GetAtt LongQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 5 }

  Scheduler:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: makefile, ContextPath: functions, WorkingDirectory: . }
    Properties:
      Handler: functions.scheduler.handler
      Timeout: 180 # Up to 60 s of waiting for second zero, and then the inline jobs.
      MemorySize: 256
      Role: !GetAtt SchedulerRole.Arn
      # The next tick does whatever a failed one left, so a late repeat has no use.
      EventInvokeConfig: { MaximumEventAgeInSeconds: 60, MaximumRetryAttempts: 0 }
      Events:
        Tick:
          Type: ScheduleV2
          Properties:
            Name: !Ref AWS::StackName
            ScheduleExpression: rate(1 minute)
            RetryPolicy: { MaximumEventAgeInSeconds: 60, MaximumRetryAttempts: 2 }

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /stoker/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  # Queues, table and bucket. All hold jobs, so they outlive the stack, unless its creation fails.
  #
  # Visibility is six times the function's timeout, to ride out throttling. maxReceiveCount is no
  # count of tries: it is above the receives at which Stoker itself parks a message (20) or fails a
  # FIFO one (950), and low enough that a message no worker can handle is moved before it expires.

  HighQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-high
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadQueue.Arn, maxReceiveCount: 100 }

  DefaultQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-default
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadQueue.Arn, maxReceiveCount: 100 }

  LongQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-long
      VisibilityTimeout: 5400
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadQueue.Arn, maxReceiveCount: 100 }

  OrdersQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-orders.fifo
      FifoQueue: true
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadFifoQueue.Arn, maxReceiveCount: 1000 }

  DeadQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      Tags:
        # This is how a producer finds the bucket from the stack's name alone.
        - { Key: "stoker:bucket", Value: !Ref Payloads }

  DeadFifoQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${AWS::StackName}-dead.fifo
      FifoQueue: true
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Ref AWS::StackName
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: shelf, AttributeType: S }
        - { AttributeName: place, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
      GlobalSecondaryIndexes:
        - IndexName: shelves
          KeySchema:
            - { AttributeName: shelf, KeyType: HASH }
            - { AttributeName: place, KeyType: RANGE }
          Projection: { ProjectionType: KEYS_ONLY }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      SSESpecification: { SSEEnabled: true }

  # No rule expires objects: a failed job's payload lasts as long as the job. Ticks remove orphans.
  Payloads:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
      OwnershipControls:
        Rules: [{ ObjectOwnership: BucketOwnerEnforced }]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  PayloadsOverTls:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Payloads
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Payloads.Arn, !Sub "${Payloads.Arn}/*"]
            Condition: { Bool: { "aws:SecureTransport": "false" } }

  # Permissions. Each policy is whole, so a role needs only one of them.

  ProducerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Dispatch jobs, cancel them, and follow batches.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:SendMessage]
            # Each queue is listed here. A pattern for the stack shop would match shop-staging's too.
            Resource: &queues
              - !GetAtt HighQueue.Arn
              - !GetAtt DefaultQueue.Arn
              - !GetAtt LongQueue.Arn
              - !GetAtt OrdersQueue.Arn
          - &find-bucket
            Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ListQueueTags]
            Resource: !GetAtt DeadQueue.Arn
          - &rows
            Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem]
            Resource: !GetAtt Table.Arn
          - &shelves
            Effect: Allow
            Action: [dynamodb:Query]
            Resource: !Sub ${Table.Arn}/index/shelves
          - &payloads
            Effect: Allow
            Action: [s3:DeleteObject, s3:GetObject, s3:PutObject]
            Resource: !Sub ${Payloads.Arn}/payloads/*
          # Without this, S3 answers 403 and not 404 for an object that is gone.
          - &list-payloads
            Effect: Allow
            Action: [s3:ListBucket]
            Resource: !GetAtt Payloads.Arn

  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Run jobs, on Lambda or in a resident worker.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - &work-queues
            Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:GetQueueAttributes
              - sqs:GetQueueUrl
              - sqs:ReceiveMessage
              - sqs:SendMessage
            Resource: *queues
          - &delete-rows
            Effect: Allow
            Action: [dynamodb:DeleteItem]
            Resource: !GetAtt Table.Arn
          - *find-bucket
          - *rows
          - *shelves
          - *payloads
          - *list-payloads

  SchedulerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Send slots and parked jobs, run inline jobs, and collect dead letters.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility # To wake a FIFO job that waits for a limit.
              - sqs:GetQueueAttributes
              - sqs:GetQueueUrl
              - sqs:SendMessage
            Resource: *queues
          - &dead-letters
            Effect: Allow
            Action: [sqs:DeleteMessage, sqs:GetQueueUrl, sqs:ReceiveMessage]
            Resource: [!GetAtt DeadQueue.Arn, !GetAtt DeadFifoQueue.Arn]
          # To find jobs that were held on a queue which has since been renamed or removed.
          - &scan-index
            Effect: Allow
            Action: [dynamodb:Scan]
            Resource: !Sub ${Table.Arn}/index/shelves
          - *delete-rows
          - *find-bucket
          - *rows
          - *shelves
          - *payloads
          - *list-payloads

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Use the stoker command and the dashboard.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - *work-queues
          - *dead-letters
          - *scan-index
          - *delete-rows
          - *find-bucket
          - *rows
          - *shelves
          - *payloads
          - *list-payloads
          - Effect: Allow
            Action: [sqs:GetQueueAttributes]
            Resource: [!GetAtt DeadQueue.Arn, !GetAtt DeadFifoQueue.Arn]
          - Effect: Allow
            Action: [cloudformation:DescribeStackResource]
            Resource: !Ref AWS::StackId
          - Effect: Allow
            Action: [lambda:GetFunctionConfiguration, lambda:GetFunctionRecursionConfig]
            Resource: [!GetAtt Worker.Arn, !GetAtt LongWorker.Arn, !GetAtt Scheduler.Arn]
          # AWS cannot limit these two to a resource.
          - Effect: Allow
            Action: [cloudwatch:GetMetricData, lambda:ListEventSourceMappings]
            Resource: "*"
          # For the doctor's checks of the account's quota and of the network.
          - Effect: Allow
            Action:
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroups
              - ec2:DescribeVpcEndpoints
              - lambda:GetAccountSettings
            Resource: "*"

  # Both roles run jobs, so what your own jobs need goes here.
  JobsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn

  # Lambda uses the functions' roles to connect them to the subnets.
  NetworkPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: InVpc
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"

  # A role that SAM made would be allowed to read every queue in the account.
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: &assumed-by-lambda
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sts:AssumeRole]
            Principal: { Service: lambda.amazonaws.com }
      ManagedPolicyArns:
        - !Ref WorkerPolicy
        - !Ref JobsPolicy
        - !If [InVpc, !Ref NetworkPolicy, !Ref AWS::NoValue]

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *assumed-by-lambda
      ManagedPolicyArns:
        - !Ref SchedulerPolicy
        - !Ref JobsPolicy
        - !If [InVpc, !Ref NetworkPolicy, !Ref AWS::NoValue]

  # Alarms

  # It carries no job's data, and CloudWatch cannot publish to a topic under AWS's own key.
  Alarms:
    Type: AWS::SNS::Topic

  AlarmsByEmail:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: { TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlarmEmail }

  FailedJobsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A job failed for good. See `stoker failed list`.
      AlarmActions: [!Ref Alarms]
      Namespace: Stoker
      MetricName: Failed
      Dimensions: &stack [{ Name: stack, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No worker dealt with a message. See the logs, then `stoker failed list`.
      AlarmActions: [!Ref Alarms]
      Namespace: Stoker
      MetricName: DeadLetters
      Dimensions: *stack
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  # A tick normally empties both dead-letter queues. SQS leaves a standard message out of the age
  # once it has been received three times, so receiving without deleting rings this alarm too.
  OldDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Dead letters are not reaching the failed store, and will expire. See the logs.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - Id: old
          Expression: >-
            IF(FILL(age, 0) >= 900 OR FILL(fifo_age, 0) >= 900
            OR (FILL(in_flight, 0) > 0 AND FILL(deleted, 0) == 0), 1, 0)
        - Id: age
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: &dead [{ Name: QueueName, Value: !GetAtt DeadQueue.QueueName }]
            Stat: Maximum
            Period: 300
        - Id: in_flight
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesNotVisible
              Dimensions: *dead
            Stat: Maximum
            Period: 300
        - Id: deleted
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: NumberOfMessagesDeleted
              Dimensions: *dead
            Stat: Sum
            Period: 300
        - Id: fifo_age
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt DeadFifoQueue.QueueName }]
            Stat: Maximum
            Period: 300
      EvaluationPeriods: 4
      DatapointsToAlarm: 3 # The newest period's metrics may not have arrived yet.
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  SilentSchedulerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No tick for ten minutes. Schedules, parked jobs and dead letters are waiting.
      AlarmActions: [!Ref Alarms]
      Namespace: Stoker
      MetricName: Ticks
      Dimensions: *stack
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching

  RunawayAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The workers are invoked unusually often. `stoker queues pause` stops a loop.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - { Id: invocations, Expression: "FILL(worker, 0) + FILL(long, 0)" }
        - Id: worker
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Invocations
              Dimensions: [{ Name: FunctionName, Value: !Ref Worker }]
            Stat: Sum
            Period: 3600
        - Id: long
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Invocations
              Dimensions: [{ Name: FunctionName, Value: !Ref LongWorker }]
            Stat: Sum
            Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref InvocationsPerHourAlarm
      TreatMissingData: notBreaching

  # A bad deploy or throttling keeps messages in flight, where they look like jobs in back-off.
  # Lambda's Errors leaves out a job's own exception, but counts each process that Stoker replaces
  # on purpose, so Replaced is subtracted. It can land one period after its error, so each period
  # is judged when the next is known: x - DIFF(x) is the previous period's x.
  BrokenWorkersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Workers keep crashing, are throttled, or cannot reach the stack. See the logs.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - Id: broken
          Expression: >-
            IF(excess - DIFF(excess) > FILL(replaced, 0)
            OR long_excess - DIFF(long_excess) > FILL(long_replaced, 0)
            OR FILL(throttles, 0) + FILL(long_throttles, 0) + FILL(trouble, 0) > 0, 1, 0)
        - Id: excess # Crashes beyond half of the invocations.
          ReturnData: false
          Expression: FILL(errors, 0) - FILL(replaced, 0) - FILL(runs, 0) / 2
        - Id: long_excess
          ReturnData: false
          Expression: FILL(long_errors, 0) - FILL(long_replaced, 0) - FILL(long_runs, 0) / 2
        - Id: runs
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Invocations
              Dimensions: [{ Name: FunctionName, Value: !Ref Worker }]
            Stat: Sum
            Period: 300
        - Id: long_runs
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Invocations
              Dimensions: [{ Name: FunctionName, Value: !Ref LongWorker }]
            Stat: Sum
            Period: 300
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref Worker }]
            Stat: Sum
            Period: 300
        - Id: long_errors
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref LongWorker }]
            Stat: Sum
            Period: 300
        - Id: replaced
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: Stoker
              MetricName: Replaced
              Dimensions:
                - { Name: stack, Value: !Ref AWS::StackName }
                - { Name: function, Value: !Ref Worker }
            Stat: Sum
            Period: 300
        - Id: long_replaced
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: Stoker
              MetricName: Replaced
              Dimensions:
                - { Name: stack, Value: !Ref AWS::StackName }
                - { Name: function, Value: !Ref LongWorker }
            Stat: Sum
            Period: 300
        - Id: throttles
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref Worker }]
            Stat: Sum
            Period: 300
        - Id: long_throttles
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref LongWorker }]
            Stat: Sum
            Period: 300
        - Id: trouble
          ReturnData: false
          MetricStat:
            Metric: { Namespace: Stoker, MetricName: Trouble, Dimensions: *stack }
            Stat: Sum
            Period: 300
      EvaluationPeriods: 24 # Long enough for two deliveries of one message on the slowest queue.
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  # Each queue has three alarms: for being stuck, a message a week old, and too many in flight.

  HighQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt HighQueue.QueueName, Topic: !Ref Alarms }

  DefaultQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt DefaultQueue.QueueName, Topic: !Ref Alarms }

  LongQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt LongQueue.QueueName, Topic: !Ref Alarms }

  OrdersQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt OrdersQueue.QueueName, Topic: !Ref Alarms }

Outputs:
  StokerStack:
    Description: A Python producer's STOKER_STACK.
    Value: !Ref AWS::StackName
  Region:
    Description: A producer's AWS_REGION.
    Value: !Ref AWS::Region
  DefaultQueueUrl:
    Description: Where any producer can send a message. Other queues' URLs end in their own names.
    Value: !Ref DefaultQueue
  ProducerPolicyArn:
    Value: !Ref ProducerPolicy
  OperatorPolicyArn:
    Value: !Ref OperatorPolicy
  WorkerPolicyArn:
    Description: For `stoker work`.
    Value: !Ref WorkerPolicy
  SchedulerPolicyArn:
    Description: For `stoker schedule work`.
    Value: !Ref SchedulerPolicy
  PayloadBucket:
    Value: !Ref Payloads
  AlarmTopicArn:
    Value: !Ref Alarms
