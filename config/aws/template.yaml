# Agents on AWS Lambda. docs/aws.md says how to deploy this, and what each part does.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Durable agents that cost nothing while they sleep

Parameters:
  AlarmEmail:
    Type: String
    Description: Who is told when inputs are stuck or have been set aside. Confirm the first mail.
  Model:
    Type: String
    Default: anthropic.claude-sonnet-5-6
    Description: A Claude model on Bedrock, which is used through its global inference profile.

Globals:
  Function:
    Runtime: python3.13
    CodeUri: build
    MemorySize: 1024
    Timeout: 60
    # A thread's inputs lead to more inputs without end, and Lambda would drop the one after the sixteenth.
    RecursiveLoop: Allow
    Environment:
      Variables:
        INFINITY_TABLE: !Ref Table
        INFINITY_BUCKET: !Ref Bucket
        INFINITY_INPUT_QUEUE: !Ref InputQueue
        INFINITY_TIMER_QUEUE: !Ref TimerQueue
        INFINITY_OUTPUT_QUEUE: !Ref OutputQueue
        INFINITY_TOOL_QUEUE: !Ref ToolQueue
        INFINITY_TIMER_QUEUE_ARN: !GetAtt TimerQueue.Arn
        INFINITY_DEAD_TIMERS_ARN: !GetAtt DeadTimers.Arn
        INFINITY_SCHEDULE_GROUP: !Ref ScheduleGroup
        INFINITY_SCHEDULER_ROLE: !GetAtt SchedulerRole.Arn

Resources:
  # What is stored outlasts the stack.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      LifecycleConfiguration:
        Rules:
          # The body of a large message outlasts 14 days on its queue, and 14 more among the dead letters.
          - { Prefix: messages/, ExpirationInDays: 30, Status: Enabled }

  # Queues. A message that fails comes again after 2, 4, 8 and up to 900 seconds, so 100 tries take about a day.

  InputQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 960
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 100

  ToolQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 960
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 100

  TimerQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 120
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadTimers.Arn
        maxReceiveCount: 100

  OutputQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 300

  DeadLetters:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600

  DeadTimers:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600

  Alarms:
    Type: AWS::SNS::Topic
    Properties:
      Subscription:
        - { Protocol: email, Endpoint: !Ref AlarmEmail }

  StuckInputsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An input has waited for over an hour. See the log of the function Steps.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - Name: QueueName
          Value: !GetAtt InputQueue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  StuckTimersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A timer has waited for over an hour. See the log of the function Timers.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - Name: QueueName
          Value: !GetAtt TimerQueue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  StuckCallsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A call has waited for over an hour. See the log of the function Tools.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - Name: QueueName
          Value: !GetAtt ToolQueue.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Inputs or calls were set aside. Remove the cause, and redrive them within 14 days.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadLetters.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  DeadTimersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Timers were set aside. Move them to TimerQueue within 14 days.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadTimers.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  # Timers of over 15 minutes

  ScheduleGroup:
    Type: AWS::Scheduler::ScheduleGroup

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: scheduler.amazonaws.com }
            Action: sts:AssumeRole
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
      Policies:
        - PolicyName: SendTimers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt TimerQueue.Arn, !GetAtt DeadTimers.Arn]

  # Functions. Each queue's share leaves some of an account's 1,000 at once for the two URLs.

  Steps:
    Type: AWS::Serverless::Function
    Properties:
      Handler: agent.steps
      Timeout: 900
      Environment:
        Variables:
          INFINITY_CALLBACK_URL: !GetAtt CallbacksUrl.FunctionUrl
          TOOLS_URL: !GetAtt ToolsUrl.FunctionUrl
          MODEL: !Sub "global.${Model}"
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt InputQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 200 }
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query, dynamodb:DeleteItem]
              Resource: !GetAtt Table.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub "${Bucket.Arn}/*"
            # Without this, S3 calls a missing file forbidden.
            - Effect: Allow
              Action: [s3:ListBucket]
              Resource: !GetAtt Bucket.Arn
            - Effect: Allow
              Action: [sqs:SendMessage]
              Resource: [!GetAtt InputQueue.Arn, !GetAtt TimerQueue.Arn, !GetAtt OutputQueue.Arn]
            - Effect: Allow
              Action: [sqs:ChangeMessageVisibility]
              Resource: !GetAtt InputQueue.Arn
            - Effect: Allow
              Action: [scheduler:CreateSchedule]
              Resource: !Sub "arn:${AWS::Partition}:scheduler:${AWS::Region}:${AWS::AccountId}:schedule/${ScheduleGroup}/*"
            - Effect: Allow
              Action: [iam:PassRole]
              Resource: !GetAtt SchedulerRole.Arn
            - Effect: Allow
              Action: [lambda:InvokeFunctionUrl]
              Resource: !GetAtt Tools.Arn
            - Effect: Allow
              Action: [lambda:InvokeFunction]
              Resource: !GetAtt Tools.Arn
              Condition:
                Bool:
                  lambda:InvokedViaFunctionUrl: "true"
            - Effect: Allow
              Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
              Resource:
                - !Sub "arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/global.${Model}"
                - !Sub "arn:${AWS::Partition}:bedrock:*::foundation-model/${Model}"

  Timers:
    Type: AWS::Serverless::Function
    Properties:
      Handler: agent.timers
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt TimerQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 200 }
      Policies:
        - Statement:
            - Effect: Allow
              Action: [sqs:SendMessage]
              Resource: [!GetAtt InputQueue.Arn, !GetAtt TimerQueue.Arn]
            - Effect: Allow
              Action: [sqs:ChangeMessageVisibility]
              Resource: !GetAtt TimerQueue.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub "${Bucket.Arn}/messages/*"

  Callbacks:
    Type: AWS::Serverless::Function
    Properties:
      Handler: agent.callbacks
      # Each callback's URL ends with a token for that one call.
      FunctionUrlConfig: { AuthType: NONE }
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: !GetAtt Table.Arn
              Condition:
                ForAllValues:StringEquals:
                  dynamodb:LeadingKeys: ["=system"]
            - Effect: Allow
              Action: [s3:PutObject]
              Resource: !Sub "${Bucket.Arn}/messages/*"
            - Effect: Allow
              Action: [sqs:SendMessage]
              Resource: !GetAtt InputQueue.Arn

  Tools:
    Type: AWS::Serverless::Function
    Properties:
      Handler: agent.tools
      Timeout: 900
      FunctionUrlConfig: { AuthType: AWS_IAM }
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt ToolQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 200 }
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:PutItem]
              Resource: !GetAtt Table.Arn
              Condition:
                ForAllValues:StringLike:
                  dynamodb:LeadingKeys: ["=call/*"]
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub "${Bucket.Arn}/messages/*"
            - Effect: Allow
              Action: [sqs:SendMessage, sqs:ChangeMessageVisibility]
              Resource: !GetAtt ToolQueue.Arn

Outputs:
  Table:
    Value: !Ref Table
  Bucket:
    Value: !Ref Bucket
  InputQueue:
    Value: !Ref InputQueue
  TimerQueue:
    Value: !Ref TimerQueue
  OutputQueue:
    Value: !Ref OutputQueue
  ToolQueue:
    Value: !Ref ToolQueue
  TimerQueueArn:
    Value: !GetAtt TimerQueue.Arn
  DeadTimersArn:
    Value: !GetAtt DeadTimers.Arn
  ScheduleGroup:
    Value: !Ref ScheduleGroup
  SchedulerRole:
    Value: !GetAtt SchedulerRole.Arn
  CallbackUrl:
    Value: !GetAtt CallbacksUrl.FunctionUrl
