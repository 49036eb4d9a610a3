from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="pricelist",
            name="status",
            field=models.CharField(
                choices=[
                    ("checking", "Checking"),
                    ("needs approval", "Needs Approval"),
                    ("rejected", "Rejected"),
                    ("importing", "Importing"),
                    ("imported", "Imported"),
                    ("failed", "Failed"),
                ],
                default="checking",
                max_length=20,
            ),
        ),
    ]
