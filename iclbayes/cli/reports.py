"""The earlier home of `print_report`."""

from iclbayes.reports import print_report as print_report
