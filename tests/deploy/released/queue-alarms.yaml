AWSTemplateFormatVersion: "2010-09-09"
Description: The alarms of one Stoker queue.

# A job in back-off is in flight or parked, and never waiting, so it rings neither alarm. On a FIFO
# queue the rest of its group does count as waiting, so stuck also means that nothing is in flight.

Parameters:
  Queue:
    Type: String
  Topic:
    Type: String

Resources:
  StuckAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub Nothing has taken the messages on ${Queue} for 15 minutes.
      AlarmActions: [!Ref Topic]
      Metrics:
        - Id: stuck
          Expression: IF(waiting > 0 AND FILL(in_flight, 0) == 0 AND FILL(deleted, 0) == 0, 1, 0)
        - Id: waiting
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !Ref Queue }]
            Stat: Minimum
            Period: 300
        - Id: in_flight
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesNotVisible
              Dimensions: [{ Name: QueueName, Value: !Ref Queue }]
            Stat: Maximum
            Period: 300
        - Id: deleted
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: NumberOfMessagesDeleted
              Dimensions: [{ Name: QueueName, Value: !Ref Queue }]
            Stat: Sum
            Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  WeekOldAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A message on ${Queue} is a week old. SQS deletes it at two weeks.
      AlarmActions: [!Ref Topic]
      Metrics:
        - Id: old
          Expression: IF(waiting > 0 AND age >= 604800, 1, 0)
        - Id: waiting
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !Ref Queue }]
            Stat: Minimum
            Period: 300
        - Id: age
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !Ref Queue }]
            Stat: Maximum
            Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
