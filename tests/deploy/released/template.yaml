AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Background jobs and scheduled tasks, run by Stoker.

# To add a queue, name it in App(queues=[...]) and follow the four comments that begin "Each queue".
# `stoker doctor` checks this file against the app.

Metadata:
  cfn-lint:
    config: { ignore_checks: [W1054] } # For HasMetricMath.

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

Conditions:
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  IsLocal: !Equals [!Ref AWS::StackName, local]
  # Always true on AWS. ministack, which refuses metric math, leaves this reference unresolved.
  HasMetricMath: !Not [!Equals [!Ref AWS::AccountId, "AWS::AccountId"]]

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
    Environment:
      Variables:
        STOKER_STACK: !Ref AWS::StackName
        STOKER_BUCKET: !If [IsLocal, "", !Ref Payloads]
        # `sam local invoke` takes its value from sam-local.json, but only if it is declared here.
        AWS_ENDPOINT_URL: !If [IsLocal, "", !Ref AWS::NoValue]

Resources:
  # Functions

  Worker:
    Type: AWS::Serverless::Function
    Metadata: { BuildMethod: makefile, ContextPath: functions, WorkingDirectory: . }
    Properties:
      Handler: functions.worker.handler
      Timeout: 120
      Role: !GetAtt WorkerRole.Arn
      # Each queue has an event, with a concurrency of its own so that it cannot starve another.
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

  # Each queue is a resource named <stack>-<queue>. A FIFO one's visibility is at most 1200.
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
            Action: [sqs:GetQueueAttributes, sqs:GetQueueUrl, sqs:SendMessage]
            Resource: *queues
          - &dead-letters
            Effect: Allow
            Action: [sqs:DeleteMessage, sqs:GetQueueUrl, sqs:ReceiveMessage]
            Resource: [!GetAtt DeadQueue.Arn, !GetAtt DeadFifoQueue.Arn]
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
      ManagedPolicyArns: [!Ref WorkerPolicy, !Ref JobsPolicy]

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument: *assumed-by-lambda
      ManagedPolicyArns: [!Ref SchedulerPolicy, !Ref JobsPolicy]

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
    Condition: HasMetricMath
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
              Dimensions: &worker [{ Name: FunctionName, Value: !Ref Worker }]
            Stat: Sum
            Period: 3600
        - Id: long
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Invocations
              Dimensions: &long-worker [{ Name: FunctionName, Value: !Ref LongWorker }]
            Stat: Sum
            Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref InvocationsPerHourAlarm
      TreatMissingData: notBreaching

  # A bad deploy or throttling keeps messages in flight, where they look like jobs in back-off.
  # A job's own exception is no error to Lambda, but a recycled container is, hence the ratio.
  BrokenWorkersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricMath
    Properties:
      AlarmDescription: Workers keep crashing, are throttled, or cannot reach the stack. See the logs.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - Id: broken
          Expression: >-
            IF(2 * FILL(errors, 0) > FILL(runs, 0) OR 2 * FILL(long_errors, 0) > FILL(long_runs, 0)
            OR FILL(throttles, 0) + FILL(long_throttles, 0) + FILL(trouble, 0) > 0, 1, 0)
        - Id: runs
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Invocations, Dimensions: *worker }
            Stat: Sum
            Period: 300
        - Id: long_runs
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Invocations, Dimensions: *long-worker }
            Stat: Sum
            Period: 300
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Errors, Dimensions: *worker }
            Stat: Sum
            Period: 300
        - Id: long_errors
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Errors, Dimensions: *long-worker }
            Stat: Sum
            Period: 300
        - Id: throttles
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Throttles, Dimensions: *worker }
            Stat: Sum
            Period: 300
        - Id: long_throttles
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Throttles, Dimensions: *long-worker }
            Stat: Sum
            Period: 300
        - Id: trouble
          ReturnData: false
          MetricStat:
            Metric: { Namespace: Stoker, MetricName: Trouble, Dimensions: *stack }
            Stat: Sum
            Period: 300
      EvaluationPeriods: 24 # Long enough for two deliveries of one message on the long queue.
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  # Each queue has two alarms, for being stuck and for a message a week old.
  HighQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Condition: HasMetricMath
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt HighQueue.QueueName, Topic: !Ref Alarms }

  DefaultQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Condition: HasMetricMath
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt DefaultQueue.QueueName, Topic: !Ref Alarms }

  LongQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Condition: HasMetricMath
    Properties:
      TemplateURL: queue-alarms.yaml
      Parameters: { Queue: !GetAtt LongQueue.QueueName, Topic: !Ref Alarms }

  OrdersQueueAlarms:
    Type: AWS::CloudFormation::Stack
    Condition: HasMetricMath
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
